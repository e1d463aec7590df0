//! One item of `routes`.

use std::fmt;

use serde::{Deserialize, Deserializer};

use super::error::{ConfigError, shorten};
use super::route_actions::{HeaderEdits, RateLimit, Redirect};
use super::values::{HostName, from_text, required, size};

#[derive(Clone, Debug, Deserialize)]
pub struct RouteConfig {
    #[serde(default)]
    pub host: HostPattern,
    /// A prefix of whole segments, without a final slash: the root is empty.
    #[serde(default, deserialize_with = "path_prefix")]
    pub path: String,
    pub pool: Option<String>,
    #[serde(default, deserialize_with = "required")]
    pub redirect: Option<Redirect>,
    #[serde(default)]
    pub strip_prefix: bool,
    #[serde(default)]
    pub request_headers: HeaderEdits,
    #[serde(default)]
    pub response_headers: HeaderEdits,
    /// 0 is no limit.
    #[serde(default, deserialize_with = "size::<_, 0, { 1 << 50 }>")]
    pub max_body_size: u64,
    #[serde(default, deserialize_with = "required")]
    pub rate_limit: Option<RateLimit>,
    #[serde(default)]
    pub compression: bool,
}

impl RouteConfig {
    /// Whether all that it does is send plain requests to HTTPS.
    pub fn is_only_for_plain(&self) -> bool {
        self.pool.is_none() && self.redirect.as_ref().is_some_and(|redirect| redirect.to.is_none())
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        let host = self.request_headers.set.iter().find(|(name, _)| name.1 == http::header::HOST);
        let is_host =
            |value: &[u8]| !value.contains(&b'@') && http::uri::Authority::try_from(value).is_ok();
        match (&self.pool, &self.redirect) {
            (None, None) => Err(ConfigError::new("needs `pool` or `redirect`")),
            (Some(_), Some(Redirect { to: Some(_), .. })) => {
                Err(ConfigError::new("would never be used, since every request is redirected")
                    .under("pool"))
            }
            (_, Some(Redirect { to: Some(_), port: Some(_), .. })) => {
                Err(ConfigError::new("belongs in `to`").under("port").under("redirect"))
            }
            _ if host.is_some_and(|(_, value)| !is_host(value.0.as_bytes())) => {
                Err(ConfigError::new("Host must be HOST or HOST:PORT").under("request_headers"))
            }
            _ => Ok(()),
        }
    }
}

/// Names are in lower case, without a final dot.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPattern {
    Exact(String),
    /// Every name under this domain, at any depth.
    Under(String),
    #[default]
    Any,
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self, String> {
        let name = |text: &str| {
            HostName::parse(text).map(|name| name.as_str().trim_end_matches('.').to_owned())
        };
        let unbracketed = text.trim_start_matches('[').trim_end_matches(']');
        let pattern = match (text.strip_prefix("*."), unbracketed.parse::<std::net::IpAddr>()) {
            _ if text == "*" => Ok(Self::Any),
            (Some(domain), _) => name(domain).map(Self::Under),
            (_, Ok(ip)) if ip.is_ipv6() => Ok(Self::Exact(format!("[{ip}]"))),
            (_, Ok(ip)) => Ok(Self::Exact(ip.to_string())),
            _ => name(text).map(Self::Exact),
        };
        pattern.map_err(|_| {
            let found = shorten(text);
            format!("expected example.com or \"*.example.com\", with no port, found `{found}`")
        })
    }
}

impl<'de> Deserialize<'de> for HostPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}

fn path_prefix<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    from_text(deserializer, |text| {
        let fault = if !text.starts_with('/') {
            "must start with /"
        } else if text.contains('*') {
            "is a prefix, not a pattern; leave out the *"
        } else if text.contains(['?', '#']) || text.contains(|c: char| !c.is_ascii_graphic()) {
            "may hold no query, and must be percent-encoded as a client would send it"
        } else {
            return Ok(text.trim_end_matches('/').to_owned());
        };
        Err(format!("`{}` {fault}", shorten(text)))
    })
}

/// What the route matches, as in `*.example.com/v1`.
impl fmt::Display for RouteConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            HostPattern::Exact(name) => f.write_str(name)?,
            HostPattern::Under(domain) => write!(f, "*.{domain}")?,
            HostPattern::Any => f.write_str("*")?,
        }
        f.write_str(if self.path.is_empty() { "/" } else { &self.path })
    }
}
