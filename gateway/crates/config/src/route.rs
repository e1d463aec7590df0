//! One item of `routes`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::action::{Action, Redirect};
use crate::error::{ConfigError, shorten};
use crate::forms::{Block, Size};
use crate::route_options::{HeaderEdits, RateLimit};
use crate::values::{HostName, from_text};

/// Which requests to match, and what to do with them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(extend("anyOf" = [{"required": ["pool"]}, {"required": ["redirect"]}]))]
pub struct RouteConfig {
    /// A name, or `"*.example.com"` for every name under a domain. Default: any.
    #[serde(default)]
    pub host: HostPattern,
    /// A prefix by whole segments: `/v1` matches `/v1/users`, not `/v12`.
    #[serde(default, deserialize_with = "path_prefix")]
    #[schemars(default = "root", with = "String", extend(
        "pattern" = r"^/[^*?# ]*$",
        "patternErrorMessage" = "Expected a plain prefix that starts with /, with no * or query.",
    ))]
    pub path: String,
    /// The name of the pool that serves these requests.
    pool: Option<String>,
    /// `https` sends plain requests to TLS. An origin sends every request there.
    #[serde(default, with = "Block::<Redirect>")]
    redirect: Option<Redirect>,
    /// What `pool` and `redirect` come to.
    #[serde(skip)]
    pub action: Action,
    /// Take `path` off the front before passing the request on.
    #[serde(default)]
    pub strip_prefix: bool,
    /// Edits to what the backend gets.
    #[serde(default)]
    pub request_headers: HeaderEdits,
    /// Edits to what the client gets.
    #[serde(default)]
    pub response_headers: HeaderEdits,
    /// A larger request body gets 413. 0 is no limit.
    #[serde(default, with = "Size::<0, { 1 << 50 }>")]
    pub max_body_size: u64,
    /// A limit for each client at each gateway, past which it gets 429. Default: none.
    #[serde(default, with = "Block::<RateLimit>")]
    pub rate_limit: Option<RateLimit>,
    /// Compress text, JSON, XML and JavaScript with gzip.
    #[serde(default)]
    pub compression: bool,
}

impl RouteConfig {
    /// Checks what no single value can, and sets `action`.
    pub(crate) fn finish(&mut self) -> Result<(), ConfigError> {
        self.action = Action::new(self.pool.take(), self.redirect.take())?;
        let host = self.request_headers.set.iter().find(|(name, _)| name.1 == http::header::HOST);
        let is_host =
            |value: &[u8]| !value.contains(&b'@') && http::uri::Authority::try_from(value).is_ok();
        if host.is_some_and(|(_, value)| !is_host(value.0.as_bytes())) {
            return Err(ConfigError::new("Host must be HOST or HOST:PORT").under("request_headers"));
        }
        Ok(())
    }
}

/// Names are in lower case, without a final dot.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", extend(
    "default" = "*",
    "pattern" = r"^(\*|(\*\.)?[A-Za-z0-9_][A-Za-z0-9_.-]*|\[?[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*\]?)$",
    "patternErrorMessage" = "Expected example.com or *.example.com, with no port.",
))]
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
            let fix = if text.contains([' ', ',']) {
                "; write a route for each name"
            } else if text.starts_with('.') {
                "; write a route for each of the two"
            } else {
                ""
            };
            let expected = "example.com or \"*.example.com\", with no scheme, port or path";
            format!("expected {expected}, found `{found}`{fix}")
        })
    }
}

impl<'de> Deserialize<'de> for HostPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}

fn root() -> &'static str {
    "/"
}

/// Drops the final slash, so the root is empty.
fn path_prefix<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    from_text(deserializer, |text| {
        let fault = if text.starts_with(['~', '^', '=']) {
            "is not a prefix; write one such as /api, with no modifier or regular expression"
        } else if !text.starts_with('/') {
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
