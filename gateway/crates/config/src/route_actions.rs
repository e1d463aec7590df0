//! What a route may do besides choosing a pool.

use std::collections::BTreeMap;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::advice::for_joined_key;
use crate::error::shorten;
use crate::forms::{Port, Within, port, with_shorthand};
use crate::values::from_text;

const REDIRECT_STATUSES: [u16; 5] = [301, 302, 303, 307, 308];

/// May be written as its `to` alone.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(transform = with_shorthand)]
pub struct Redirect {
    /// `https` for the same host over TLS, or an origin. The path and query are kept.
    #[serde(deserialize_with = "origin")]
    #[schemars(with = "String", extend(
        "examples" = ["https", "https://www.example.com"],
        "pattern" = r"^(https|https?://[^/?#]+/?)$",
        "patternErrorMessage" = "Expected https, or an origin with no path.",
    ))]
    pub to: Option<String>,
    /// For `https`, where that is not on 443.
    #[serde(default, deserialize_with = "port")]
    #[schemars(with = "Port")]
    pub port: Option<u16>,
    /// The status to answer with. 307 and 308 keep the method.
    #[serde(default = "permanent", deserialize_with = "redirect_status")]
    #[schemars(with = "i32", extend("enum" = REDIRECT_STATUSES))]
    pub status: u16,
}

/// Unlike 301, it keeps the method and the body.
fn permanent() -> u16 {
    308
}

/// `None` stands for `https`.
fn origin<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    from_text(deserializer, |text| match url::Url::parse(text) {
        _ if text.eq_ignore_ascii_case("https") => Ok(None),
        Ok(url) if url.as_str() == url.origin().ascii_serialization() + "/" => {
            Ok(Some(url.origin().ascii_serialization()))
        }
        _ => Err("expected `https`, or an origin such as https://www.example.com, with no path; \
                  the request's own is kept"
            .into()),
    })
}

fn redirect_status<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    match u16::deserialize(deserializer)? {
        status if REDIRECT_STATUSES.contains(&status) => Ok(status),
        other => {
            Err(D::Error::custom(format!("expected 301, 302, 303, 307 or 308, found {other}")))
        }
    }
}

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
