//! An item of `cors.origins`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use url::{Host, Url};

use crate::values::{HostName, from_text};

/// Origins as browsers write them: in lower case, with no default port and no path.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"https://app.example.com", description = "")]
pub enum OriginPattern {
    /// `*`.
    Any,
    /// `null`, which is the origin of sandboxed frames and local files.
    Null,
    Exact(String),
    /// `https://*.example.com` is `https://`, one or more labels, and `.example.com`. In `https://*`, only a port
    /// may follow the labels.
    Under {
        start: String,
        end: String,
    },
}

const EXPECTED: &str =
    "expected an origin such as https://app.example.com, \"https://*.example.com\" or \"*\"";

impl OriginPattern {
    /// `origin` is the value of a request's `Origin`.
    pub fn matches(&self, origin: &[u8]) -> bool {
        let is_label = |label: &[u8]| {
            !label.is_empty()
                && label.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'))
        };
        match self {
            Self::Any => true,
            Self::Null => origin == b"null",
            Self::Exact(own) => origin == own.as_bytes(),
            Self::Under { start, end } => origin
                .strip_prefix(start.as_bytes())
                .and_then(|rest| rest.strip_suffix(end.as_bytes()))
                .is_some_and(|labels| labels.split(|&byte| byte == b'.').all(is_label)),
        }
    }

    /// Whether anybody can make a page whose origin matches.
    pub(crate) fn is_open_to_any_site(&self) -> bool {
        match self {
            Self::Any | Self::Null => true,
            Self::Exact(_) => false,
            Self::Under { end, .. } => !end.starts_with('.'),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.split_once("://") else {
            return match text {
                "*" => Ok(Self::Any),
                "null" => Ok(Self::Null),
                _ => Err(format!("{EXPECTED}; start it with its scheme")),
            };
        };
        if let Some(port) =
            rest.strip_prefix('*').filter(|end| end.is_empty() || end.starts_with(':'))
        {
            // A stand-in for the host lets the scheme and the port be read as in any other origin.
            let origin = Self::parse(&format!("{scheme}://host{port}"))?.to_string();
            let (scheme, end) = origin.split_once("://host").ok_or(EXPECTED)?;
            return Ok(Self::Under { start: format!("{scheme}://"), end: end.into() });
        }
        let domain = rest.strip_prefix("*.");
        let url = Url::parse(&format!("{scheme}://{}", domain.unwrap_or(rest)))
            .map_err(|error| format!("{EXPECTED}; {error}"))?;
        if !matches!(url.path(), "" | "/") || rest.contains(['?', '#', '@']) {
            return Err(format!("{EXPECTED}, with no user, path or query"));
        }
        let host = match url.host() {
            Some(Host::Domain(name)) => HostName::parse(name).ok().map(|name| name.to_string()),
            address => address.filter(|_| domain.is_none()).map(|address| address.to_string()),
        };
        let host =
            host.ok_or(format!("{EXPECTED}; a `*` stands only for the first labels of a name"))?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let start = format!("{}://", url.scheme());
        Ok(match domain {
            Some(_) => Self::Under { start, end: format!(".{host}{port}") },
            None => Self::Exact(format!("{start}{host}{port}")),
        })
    }
}

impl<'de> Deserialize<'de> for OriginPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}

impl fmt::Display for OriginPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Null => f.write_str("null"),
            Self::Exact(origin) => f.write_str(origin),
            Self::Under { start, end } => write!(f, "{start}*{end}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_takes_the_form_that_browsers_send() {
        for (text, origin) in [
            ("HTTPS://App.Example.com:443/", "https://app.example.com"),
            ("http://localhost:3000", "http://localhost:3000"),
            ("http://[0:0::1]:81", "http://[::1]:81"),
            ("https://bücher.example", "https://xn--bcher-kva.example"),
            ("capacitor://localhost", "capacitor://localhost"),
            ("https://*.example.com", "https://a.b.example.com"),
            ("HTTPS://*:443", "https://a.example.com"),
            ("http://*:3000", "http://localhost:3000"),
            ("https://*.example.com:8443", "https://a.example.com:8443"),
        ] {
            assert!(OriginPattern::parse(text).unwrap().matches(origin.as_bytes()), "{text}");
        }
        let bad = "example.com *.example.com https://*:x https://*example.com https://a.*.com \
            https://*.10.0.0.1 https://a.test/app https://u@a.test http://a.test:* file://";
        for text in bad.split(' ') {
            assert!(OriginPattern::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_wildcard_matches_no_look_alike() {
        let pattern = OriginPattern::parse("https://*.example.com").unwrap();
        for origin in [
            "null",
            "https://example.com",
            "https://.example.com",
            "https://notexample.com",
            "https://a.example.com.other.test",
            "https://a.example.com:8443",
            "http://a.example.com",
            "https://other.test/.example.com",
            "https://other.test, https://a.example.com",
        ] {
            assert!(!pattern.matches(origin.as_bytes()), "{origin}");
        }
    }
}
