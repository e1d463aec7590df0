//! What a route does with a request.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::ConfigError;
use crate::route::page::Page;
use crate::route::share::Share;
use crate::values::forms::{Port, port};
use crate::values::from_text;
use crate::values::shapes::Shorthand;
use crate::values::template::Template;

/// The most pools that a `split` may have.
const MAX_SPLIT: usize = 100;
/// The largest share that a pool of a `split` may have.
pub const MAX_SHARE: u32 = 1_000_000;

#[derive(Clone, Debug)]
pub enum Action {
    /// Passes it to one of these pools, by their weights. At least one is above 0.
    Proxy(Vec<(String, u32)>),
    Redirect(Redirect),
    Respond(Page),
}

/// What is left for a route with nothing but `files`.
impl Default for Action {
    fn default() -> Self {
        Self::Respond(Page::with_status(404))
    }
}

impl Action {
    pub(crate) fn split(shares: BTreeMap<String, Share>) -> Result<Self, ConfigError> {
        if shares.len() > MAX_SPLIT {
            return Err(ConfigError::new(format!("exceeds the limit of {MAX_SPLIT} pools")));
        }
        if shares.values().all(|share| share.weight == 0) {
            return Err(ConfigError::new("needs a share above 0, as in `{stable: 95, canary: 5}`"));
        }
        Ok(Self::Proxy(shares.into_iter().map(|(pool, share)| (pool, share.weight)).collect()))
    }

    /// With their weights.
    pub fn pools(&self) -> &[(String, u32)] {
        match self {
            Self::Proxy(pools) => pools,
            _ => &[],
        }
    }

    /// Whether it divides requests among several pools.
    pub fn is_split(&self) -> bool {
        self.pools().len() > 1
    }

    /// In alphabetical order.
    pub fn pool_names(&self) -> impl Iterator<Item = &str> {
        self.pools().iter().map(|(name, _)| &**name)
    }

    /// The pools that get requests.
    pub fn serving_pools(&self) -> impl Iterator<Item = &str> {
        self.pools().iter().filter(|(_, weight)| *weight > 0).map(|(name, _)| &**name)
    }

    /// Whether all that it does is send plain requests to HTTPS.
    pub fn is_only_for_plain(&self) -> bool {
        matches!(self, Self::Redirect(redirect) if redirect.is_to_https())
    }
}

/// As `evenkeel check` shows it.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Proxy(pools) if pools.len() == 1 => f.write_str(&pools[0].0),
            Self::Proxy(pools) => {
                let shares: Vec<_> =
                    pools.iter().map(|(name, share)| format!("{name} {share}")).collect();
                write!(f, "split {}", shares.join(", "))
            }
            Self::Redirect(Redirect { location: Some(location), .. }) => {
                write!(f, "redirect to {location}")
            }
            Self::Redirect(Redirect { to: Some(To::Origin(origin)), .. }) => {
                write!(f, "redirect to {origin}")
            }
            Self::Redirect(_) => f.write_str("redirect to https"),
            Self::Respond(page) => write!(f, "respond {}", page.status.unwrap_or(200)),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Mirror {
    /// The pool that gets the copies. Its answers are dropped.
    #[schemars(example = &"shadow")]
    pub pool: String,
    /// The share of requests to copy.
    #[serde(default = "all", deserialize_with = "percent")]
    #[schemars(range(min = 0, max = 100))]
    pub percent: f64,
}

fn all() -> f64 {
    100.0
}

pub(crate) fn percent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        percent @ 0.0..=100.0 => Ok(percent),
        other => Err(D::Error::custom(format!("expected a number from 0 to 100, found {other:?}"))),
    }
}

const REDIRECT_STATUSES: [u16; 5] = [301, 302, 303, 307, 308];

/// May be written as its `to` alone.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(transform = Shorthand("to"))]
pub struct Redirect {
    /// `https` for the same host over TLS, or an origin. The path and query are kept.
    #[serde(default, deserialize_with = "origin")]
    #[schemars(with = "String", extend(
        "examples" = ["https", "https://www.example.com"],
        "pattern" = r"^(https|https?://[^/?#]+/?)$",
        "patternErrorMessage" = "Expected https, or an origin with no path.",
    ))]
    pub to: Option<To>,
    /// In place of `to`: the whole Location.
    #[serde(default, deserialize_with = "Template::url")]
    pub location: Option<Template>,
    /// For `https`, where that is not on 443.
    #[serde(default, deserialize_with = "port")]
    #[schemars(with = "Port")]
    pub port: Option<u16>,
    /// The status to answer with. 307 and 308 keep the method.
    #[serde(default = "permanent", deserialize_with = "redirect_status")]
    #[schemars(with = "i32", extend("enum" = REDIRECT_STATUSES))]
    pub status: u16,
}

#[derive(Clone, Debug)]
pub enum To {
    Https,
    Origin(String),
}

impl Redirect {
    pub(crate) fn is_to_https(&self) -> bool {
        matches!(self.to, Some(To::Https))
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        match (&self.to, &self.location) {
            (None, None) => {
                Err(ConfigError::new("the key `to` is missing; add `to: https`, or a `location`"))
            }
            (Some(_), Some(_)) => Err(ConfigError::new("takes `to` or `location`, not both")),
            (_, Some(location)) if location.as_literal() == Some("") => {
                Err(ConfigError::new("is empty").under("location"))
            }
            (to, _) if self.port.is_some() && !self.is_to_https() => {
                let key = if to.is_some() { "to" } else { "location" };
                Err(ConfigError::new(format!("belongs in `{key}`")).under("port"))
            }
            _ => Ok(()),
        }
    }
}

/// Unlike 301, it keeps the method and the body.
fn permanent() -> u16 {
    308
}

fn origin<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<To>, D::Error> {
    from_text(deserializer, |text| match url::Url::parse(text) {
        _ if text.eq_ignore_ascii_case("https") => Ok(Some(To::Https)),
        _ if text.contains(['{', '}']) => {
            Err("takes no variables; write `{location: {template: URL}}`".into())
        }
        Ok(url) if url.as_str() == url.origin().ascii_serialization() + "/" => {
            Ok(Some(To::Origin(url.origin().ascii_serialization())))
        }
        _ => Err("expected `https`, or an origin such as https://www.example.com, with no path; \
                  the request's own is kept. For another path, write `{location: URL}`"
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
