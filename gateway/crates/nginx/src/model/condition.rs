//! One item of a route's `when`.

use crate::yaml::{Map, Yaml};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Condition {
    /// A template.
    pub subject: String,
    pub check: Check,
    pub is_negated: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Check {
    Equals(String),
    EqualsInAnyCase(String),
    /// `named` is `plain` with names for its groups.
    Regex {
        plain: String,
        named: String,
    },
    AnyRegex(Vec<String>),
}

impl Check {
    pub fn regex(text: &str) -> Self {
        Self::Regex { plain: text.into(), named: text.into() }
    }
}

impl Condition {
    pub fn to_yaml(&self) -> Map {
        let with = |key, value: Yaml| Map::default().with(key, value);
        let check = match &self.check {
            Check::Equals(text) => with("equals", text.as_str().into()),
            Check::EqualsInAnyCase(text) => {
                with("equals", text.as_str().into()).with("ignore_case", true)
            }
            Check::Regex { named, .. } => with("regex", named.as_str().into()),
            Check::AnyRegex(all) => with("regex", all.clone().into()),
        };
        Map::default().with(&self.subject, check.with("not", self.is_negated.then_some(true)))
    }
}
