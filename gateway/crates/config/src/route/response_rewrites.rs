//! `rewrite_redirects` and `rewrite_cookies`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::shorten;
use crate::values::from_text;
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
    /// Rules that add or remove Secure, HttpOnly and SameSite. The first that matches a cookie's name is used.
    pub flags: Vec<CookieFlags>,
}

/// The flags to give some cookies. A flag that is left out stays as the backend has set it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CookieFlags {
    /// The cookie's name, in any letter case. Default: every cookie.
    pub name: Option<String>,
    /// In place of `name`: a regex that matches somewhere in the cookie's name.
    pub regex: Option<Pattern>,
    /// `true` adds Secure, and `false` removes it.
    pub secure: Option<bool>,
    /// `true` adds HttpOnly, and `false` removes it.
    pub http_only: Option<bool>,
    /// The cookie's SameSite. `false` removes it.
    pub same_site: Option<SameSiteEdit>,
}

#[derive(Clone, Copy, Debug, JsonSchema)]
#[schemars(with = "String", extend("type" = ["string", "boolean"], "enum" = ["strict", "lax", "none", false]))]
pub enum SameSiteEdit {
    /// The value as a `Set-Cookie` header spells it.
    Set(&'static str),
    Remove,
}

impl<'de> Deserialize<'de> for SameSiteEdit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| match &*text.to_ascii_lowercase() {
            "strict" => Ok(Self::Set("Strict")),
            "lax" => Ok(Self::Set("Lax")),
            "none" => Ok(Self::Set("None")),
            "false" | "no" | "off" => Ok(Self::Remove),
            _ => Err(format!("expected strict, lax, none or false, found `{}`", shorten(text))),
        })
    }
}

impl CookieFlags {
    pub fn matches(&self, cookie_name: &[u8]) -> bool {
        self.name.as_ref().is_none_or(|name| name.as_bytes().eq_ignore_ascii_case(cookie_name))
            && self.regex.as_ref().is_none_or(|regex| regex.0.is_match(cookie_name))
    }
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
