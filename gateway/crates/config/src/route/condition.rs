//! What a route may ask of a request, besides its host and path.

use std::fmt;

use http::{HeaderName, Method};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::shorten;
use crate::values::from_text;
use crate::values::pattern::Pattern;
use crate::values::shapes::{Many, Shorthand, Verbatim};
use crate::values::template::Template;

/// What a condition looks at.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Header(HeaderName),
    Parameter(String),
    Cookie(String),
    /// It counts as present unless it comes to nothing.
    Template(Template),
}

/// A value to equal, or a mapping with one of `equals`, `regex` and `present`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(transform = Shorthand("equals"))]
pub struct Condition {
    /// The whole value.
    pub equals: Option<Verbatim>,
    /// It must match somewhere in the value. Of a list, one must.
    #[serde(default, deserialize_with = "any_of")]
    #[schemars(with = "Option<Many<Pattern>>")]
    pub regex: Option<Pattern>,
    /// Whether it must be there, or must not.
    pub present: Option<bool>,
    /// For `equals`. A regex starts with `(?i)` instead.
    #[serde(default)]
    pub ignore_case: bool,
    /// Match the requests that fail the test.
    #[serde(default)]
    pub not: bool,
}

impl Condition {
    pub fn holds(&self, value: Option<&[u8]>) -> bool {
        let passes = match (value, &self.equals, &self.regex) {
            (Some(value), Some(text), _) if self.ignore_case => {
                value.eq_ignore_ascii_case(text.0.as_bytes())
            }
            (Some(value), Some(text), _) => value == text.0.as_bytes(),
            (Some(value), _, Some(regex)) => regex.0.is_match(value),
            _ => self.present == Some(value.is_some()),
        };
        passes != self.not
    }

    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let tests = [self.equals.is_some(), self.regex.is_some(), self.present.is_some()];
        if tests.into_iter().filter(|&is_set| is_set).count() != 1 {
            Err("needs a value, or one of `equals`, `regex` and `present`")
        } else if self.ignore_case && self.equals.is_none() {
            Err("`ignore_case` is for `equals`; start a regex with (?i)")
        } else {
            Ok(())
        }
    }
}

fn any_of<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Pattern>, D::Error> {
    let listed = Option::<Many<Verbatim>>::deserialize(deserializer)?.unwrap_or_default();
    let texts: Vec<_> = listed.iter().map(|text| &*text.0).collect();
    (!texts.is_empty()).then(|| Pattern::any_of(&texts)).transpose().map_err(D::Error::custom)
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header {name}"),
            Self::Parameter(name) => write!(f, "query {}", shorten(name)),
            Self::Cookie(name) => write!(f, "cookie {}", shorten(name)),
            Self::Template(template) => template.fmt(f),
        }
    }
}

/// A method, in upper case.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"GET")]
pub struct MethodName(pub Method);

impl<'de> Deserialize<'de> for MethodName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            let method =
                text.to_ascii_uppercase().parse().ok().filter(|_| !text.contains(['|', '*']));
            method
                .map(Self)
                .ok_or_else(|| format!("`{}` is not a method; write `[GET, HEAD]`", shorten(text)))
        })
    }
}
