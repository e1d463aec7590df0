//! A route's `host`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::shorten;
use crate::values::{HostName, from_text};

/// Names are in lower case, without a final dot.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", extend(
    "default" = "*",
    "pattern" = r"^(\*|(\*\.)?[A-Za-z0-9_][A-Za-z0-9_.-]*|\[?[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*\]?)$",
    "patternErrorMessage" = "Expected example.com or *.example.com, with no port.",
))]
pub enum HostPattern {
    /// Any name, ahead of the routes for that name. A route gets it from `before_hosts`.
    BeforeAll,
    Exact(String),
    /// Every name under this domain, at any depth.
    Under(String),
    #[default]
    Any,
}

impl HostPattern {
    /// Of the patterns that cover one name, the routes of the lower are tried first.
    pub fn rank(&self) -> usize {
        match self {
            Self::BeforeAll => 0,
            Self::Exact(_) => 1,
            Self::Under(domain) => usize::MAX - domain.len(),
            Self::Any => usize::MAX,
        }
    }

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
                "; write a list, as in `[a.example.com, b.example.com]`"
            } else if text.starts_with('.') {
                "; write both in a list, as in `[example.com, \"*.example.com\"]`"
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

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Under(domain) => write!(f, "*.{domain}"),
            Self::BeforeAll | Self::Any => f.write_str("*"),
        }
    }
}
