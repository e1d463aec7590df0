//! `rewrite_redirects` and `rewrite_cookies`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::pattern::Pattern;
use crate::values::shapes::OneOrList;
use crate::values::template::Template;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "OneOrList<bool, Replacement>")]
pub enum RedirectRewrites {
    #[default]
    None,
    /// Undoes what the route does to the Host and the prefix.
    Inverse,
    Listed(Vec<Replacement>),
}

impl From<OneOrList<bool, Replacement>> for RedirectRewrites {
    fn from(written: OneOrList<bool, Replacement>) -> Self {
        match written {
            OneOrList::One(true) => Self::Inverse,
            OneOrList::List(listed) if !listed.is_empty() => Self::Listed(listed),
            _ => Self::None,
        }
    }
}

impl RedirectRewrites {
    pub fn listed(&self) -> &[Replacement] {
        match self {
            Self::Listed(listed) => listed,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CookieRewrites {
    /// For the start of a cookie's Path. The first that matches is used.
    pub path: Vec<Replacement>,
    /// For a cookie's whole Domain, in any letter case and without a leading dot.
    pub domain: Vec<Replacement>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Replacement {
    /// The start to replace.
    #[serde(default, deserialize_with = "Template::url")]
    pub from: Option<Template>,
    /// In place of `from`: where it matches, the whole value is replaced.
    pub regex: Option<Pattern>,
    /// What to put there. A template may have the groups of `regex`.
    #[serde(deserialize_with = "Template::url")]
    pub to: Template,
}
