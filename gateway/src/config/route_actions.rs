//! What a route may do besides choosing a pool.

use std::collections::BTreeMap;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, HeaderValue};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::error::shorten;
use super::values::{from_text, port, some_within};

/// May be written as its `to` alone.
#[derive(Clone, Debug, Deserialize)]
pub struct Redirect {
    /// `None`, written `https`, is the same host over TLS. Otherwise a scheme and an authority.
    #[serde(deserialize_with = "origin")]
    pub to: Option<String>,
    /// For `https`, where that is not on 443.
    #[serde(default, deserialize_with = "port")]
    pub port: Option<u16>,
    #[serde(default = "permanent", deserialize_with = "redirect_status")]
    pub status: u16,
}

/// Unlike 301, it keeps the method and the body.
fn permanent() -> u16 {
    308
}

fn origin<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    from_text(deserializer, |text| match reqwest::Url::parse(text) {
        _ if text.eq_ignore_ascii_case("https") => Ok(None),
        Ok(url) if url.as_str() == url.origin().ascii_serialization() + "/" => {
            Ok(Some(url.origin().ascii_serialization()))
        }
        _ => {
            Err("expected `https`, or an origin such as https://www.example.com, with no path"
                .into())
        }
    })
}

fn redirect_status<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u16, D::Error> {
    match u16::deserialize(deserializer)? {
        status @ (301..=303 | 307 | 308) => Ok(status),
        other => {
            Err(D::Error::custom(format!("expected 301, 302, 303, 307 or 308, found {other}")))
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HeaderEdits {
    pub set: BTreeMap<FieldName, FieldValue>,
    pub remove: Vec<FieldName>,
}

/// A header that may be edited, as the user spelled it and in its canonical form.
#[derive(Clone, Debug)]
pub struct FieldName(pub String, pub HeaderName);

#[derive(Clone, Debug)]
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
                Err(format!("`{name}` frames the message, and cannot be edited"))
            }
            Ok(name) => Ok(Self(text.to_owned(), name)),
            Err(_) => Err(format!("`{}` is not a header's name", shorten(text))),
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

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct RateLimit {
    #[serde(deserialize_with = "rate")]
    pub per_second: f64,
    /// How many may come at once. Default: a second's worth.
    #[serde(default, deserialize_with = "some_within::<_, 1, 1_000_000>")]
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
