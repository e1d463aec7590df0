//! What a route does with a request.

use std::fmt;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::error::ConfigError;
use crate::forms::{Port, port, with_shorthand};
use crate::values::from_text;

#[derive(Clone, Debug)]
pub enum Action {
    /// Passes it to a pool. With `https_redirect`, only if it came over TLS.
    Proxy {
        pool: String,
        https_redirect: Option<Redirect>,
    },
    Redirect(Redirect),
}

/// Stands only between reading a route and checking it.
impl Default for Action {
    fn default() -> Self {
        Self::Proxy { pool: String::new(), https_redirect: None }
    }
}

impl Action {
    /// From a route's keys.
    pub(crate) fn new(
        pool: Option<String>,
        redirect: Option<Redirect>,
    ) -> Result<Self, ConfigError> {
        match (pool, redirect) {
            (None, None) => Err(ConfigError::new(
                "needs `pool` or `redirect`; if it has one below, take the `-` off that line",
            )),
            (Some(_), Some(Redirect { to: Some(_), .. })) => Err(ConfigError::new(
                "would never be used, since every request is redirected; remove it",
            )
            .under("pool")),
            (None, Some(Redirect { to: Some(_), port: Some(_), .. })) => {
                Err(ConfigError::new("belongs in `to`").under("port").under("redirect"))
            }
            (Some(pool), https_redirect) => Ok(Self::Proxy { pool, https_redirect }),
            (None, Some(redirect)) => Ok(Self::Redirect(redirect)),
        }
    }

    pub fn pool(&self) -> Option<&str> {
        match self {
            Self::Proxy { pool, .. } => Some(pool),
            _ => None,
        }
    }

    /// Whether all that it does is send plain requests to HTTPS.
    pub fn is_only_for_plain(&self) -> bool {
        matches!(self, Self::Redirect(Redirect { to: None, .. }))
    }
}

/// As `evenkeel check` shows it.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proxy { pool, https_redirect: None } => f.write_str(pool),
            Self::Proxy { pool, .. } => write!(f, "redirect to https, then {pool}"),
            Self::Redirect(Redirect { to, .. }) => {
                write!(f, "redirect to {}", to.as_deref().unwrap_or("https"))
            }
        }
    }
}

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
