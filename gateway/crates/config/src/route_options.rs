//! What a route may add to its action: header edits and a rate limit.

use std::collections::BTreeMap;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::advice::for_joined_key;
use crate::error::shorten;
use crate::forms::Within;
use crate::values::from_text;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HeaderEdits {
    /// Headers to add or replace, by name. Values are literal.
    pub set: BTreeMap<FieldName, FieldValue>,
    /// The names of headers to drop, before `set`.
    pub remove: Vec<FieldName>,
}

impl HeaderEdits {
    pub const NONE: &Self = &Self { set: BTreeMap::new(), remove: Vec::new() };

    /// Whether a header of this name, in any letter case, is removed or replaced.
    #[inline]
    pub fn names(&self, name: &str) -> bool {
        self.remove.iter().any(|own| own.0.eq_ignore_ascii_case(name)) || self.sets(name)
    }

    /// As [`Self::names`], for a backend that reads `_` as `-`.
    #[inline]
    pub fn names_to_cgi(&self, name: &str) -> bool {
        let is_same = |own: &FieldName| is_same_to_cgi(&own.0, name);
        self.remove.iter().any(is_same) || (!self.set.is_empty() && self.set.keys().any(is_same))
    }

    #[inline]
    pub fn sets(&self, name: &str) -> bool {
        !self.set.is_empty() && self.set.keys().any(|own| own.0.eq_ignore_ascii_case(name))
    }

    pub fn set_fields(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.set.iter().map(|(name, value)| (&*name.0, value.0.as_bytes()))
    }
}

/// Whether CGI and WSGI backends read two names as one. To them, `_` is `-`.
#[inline]
pub fn is_same_to_cgi(name: &str, other: &str) -> bool {
    let fold = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.len() == other.len() && name.bytes().map(fold).eq(other.bytes().map(fold))
}

/// A header that may be edited, as the user spelled it and in its canonical form.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", description = "A header's name.")]
pub struct FieldName(pub String, pub HeaderName);

#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", extend("type" = ["string", "number", "boolean"]))]
pub struct FieldValue(pub HeaderValue);

impl Ord for FieldName {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.1.as_str().cmp(other.1.as_str())
    }
}

impl PartialOrd for FieldName {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for FieldName {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl Eq for FieldName {}

impl<'de> Deserialize<'de> for FieldName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| match text.parse() {
            Ok(name)
                if [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE].contains(&name) =>
            {
                Err(format!(
                    "`{name}` frames the message, and cannot be edited; leave it out, even for WebSockets"
                ))
            }
            Ok(name) => Ok(Self(text.to_owned(), name)),
            Err(_) => Err(for_joined_key(text)
                .unwrap_or_else(|| format!("`{}` is not a header's name", shorten(text)))),
        })
    }
}

impl<'de> Deserialize<'de> for FieldValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The value may be a secret, so it is not quoted.
        from_text(deserializer, |text| {
            text.parse().map(Self).map_err(|_| "holds a line break or control character".into())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct RateLimit {
    /// Requests a second; 0.5 is one in two seconds.
    #[serde(deserialize_with = "rate")]
    #[schemars(range(min = 0.001, max = 1_000_000))]
    pub per_second: f64,
    /// How many may come at once. Default: a second's worth.
    #[serde(default, with = "Within::<1, 1_000_000>")]
    pub burst: Option<u32>,
}

fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        rate @ 0.001..=1e6 => Ok(rate),
        other => Err(D::Error::custom(format!(
            "expected a number from 0.001 to 1000000, found {other:?}"
        ))),
    }
}
