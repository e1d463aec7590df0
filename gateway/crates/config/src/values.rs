//! Single values, parsed into types that cannot be invalid. A type belongs here if it does not
//! depend on the block in which it stands. This folder may use `yaml` and `diagnostics`.

pub mod address;
pub mod ca_bundle;
pub mod digest;
pub mod file_store;
pub mod forms;
pub mod grpc_type;
pub mod host_pattern;
pub mod key_set;
pub mod networks;
pub mod origin_pattern;
pub mod pattern;
pub mod pem;
pub mod shapes;
pub mod subject_alt_name;
pub mod template;
pub mod tls;
pub mod token;
pub mod zone;

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::diagnostics::error::shorten;

/// Reads text and converts it with `parse`.
pub(crate) fn from_text<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// Up to 128 letters, digits, `-`, `_`, `.` and `:`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", example = &"public")]
pub struct Name(pub Arc<str>);

impl Name {
    /// A name goes into URLs, labels and logs as it is.
    pub fn is_valid(name: &str) -> bool {
        // Letters include the marks that many scripts put on them.
        let allowed = |c: char| {
            c.is_alphanumeric() || unicode_ident::is_xid_continue(c) || "-_.:".contains(c)
        };
        name.chars().count() <= 128
            && name.chars().all(allowed)
            && name.contains(char::is_alphanumeric)
    }

    pub(crate) const RULE: &str = "name is up to 128 letters, digits, `-`, `_`, `.` and `:`";
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            Self::is_valid(text)
                .then(|| Self(text.into()))
                .ok_or_else(|| format!("a {}", Self::RULE))
        })
    }
}

/// `IP` or `IP:PORT`.
#[derive(Clone, Copy, Debug, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"127.0.0.1:53")]
pub struct DnsServer(pub SocketAddr);

impl<'de> Deserialize<'de> for DnsServer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
            address
                .map(Self)
                .map_err(|_| format!("expected IP or IP:PORT, found `{}`", shorten(text)))
        })
    }
}

/// A DNS name in lower case. A final dot is kept: it turns the resolver's search list off.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", example = &"api.example.com", extend(
    "pattern" = r"^[A-Za-z0-9_.-]+$",
    "patternErrorMessage" = "Expected a host name, with no scheme or port.",
))]
pub struct HostName(Arc<str>);

impl HostName {
    pub fn parse(text: &str) -> Result<Self, String> {
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        };
        // A mistyped IPv4 address must not pass for a name.
        let ends_in_number =
            name.rsplit('.').next().is_some_and(|last| last.bytes().all(|b| b.is_ascii_digit()));
        if name.len() <= 253 && name.split('.').all(is_label) && !ends_in_number {
            Ok(Self(text.to_ascii_lowercase().into()))
        } else if name.contains('*') {
            Err(format!(
                "`{}` is not a valid host name; no wildcard is possible here",
                shorten(text)
            ))
        } else {
            Err(format!(
                "`{}` is not a valid host name; write the name alone, with no scheme or port",
                shorten(text)
            ))
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for HostName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}

/// Where a backend is: `IP:PORT`, `"[IPv6]:PORT"`, `HOST:PORT` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", example = &"127.0.0.1:9001", extend(
    "pattern" = r"^(unix:.+|([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5})$",
    "patternErrorMessage" = "Expected HOST:PORT or unix:PATH, with no scheme.",
))]
pub enum Endpoint {
    Ip(SocketAddr),
    Name(HostName, u16),
    Unix(String),
}

impl Endpoint {
    pub fn new(host: &str, port: u16) -> Result<Self, String> {
        if port == 0 {
            return Err(format!("`{}` has port 0; use one from 1 to 65535", shorten(host)));
        }
        match host.parse::<IpAddr>() {
            Ok(ip) => Ok(Self::Ip(SocketAddr::new(ip.to_canonical(), port))),
            Err(_) => HostName::parse(host).map(|name| Self::Name(name, port)).map_err(|_| {
                format!("`{}` is neither an IP address nor a host name", shorten(host))
            }),
        }
    }

    /// Makes a socket's path absolute, and checks that it fits `sun_path` and a metric's label.
    pub(crate) fn locate(&mut self, store: file_store::FileStore<'_>) -> Result<(), String> {
        let Self::Unix(path) = self else { return Ok(()) };
        let located = store.on_disk(path.as_ref()).map_err(|error| error.to_string())?;
        let absolute = std::path::absolute(located).map_err(|error| error.to_string())?;
        let is_plain = |path: &&str| {
            path.len() <= 107 && !path.contains(|c: char| c.is_control() || "\"\\".contains(c))
        };
        let unfit = || {
            format!(
                "{absolute:?}: a socket's path is up to 107 bytes, without quotes or backslashes"
            )
        };
        *path = absolute.to_str().filter(is_plain).ok_or_else(unfit)?.to_owned();
        Ok(())
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.to_owned()));
        }
        let malformed = |fix: &str| format!("`{}` is not HOST:PORT; {fix}", shorten(text));
        if text.contains("://") {
            return Err("expected HOST:PORT, found a URL; leave out the scheme".into());
        }
        if text.starts_with("server ") || text.contains('=') {
            return Err(malformed("write options as in `{address: HOST:PORT, weight: 2}`"));
        }
        if text.ends_with(" backup") || text.ends_with(" down") {
            return Err(malformed("write options as in `{address: HOST:PORT, backup: true}`"));
        }
        if text.starts_with('/') {
            return Err(malformed("write a socket as unix:PATH"));
        }
        if text.starts_with("address:") && text.matches(':').count() > 1 {
            return Err(malformed("put a space after `address:`"));
        }
        if text.contains(char::is_whitespace) || text.contains(',') {
            return Err(malformed(
                "list one an item: is a comma missing, or a line indented too far?",
            ));
        }
        if let Ok(port) = text.trim_start_matches(':').parse::<u16>() {
            return Err(malformed(&format!("add the host, as in 127.0.0.1:{port}")));
        }
        let (host, port) = text.rsplit_once(':').ok_or_else(|| malformed("add the port"))?;
        let port = port.parse().map_err(|_| malformed("end it with a port from 1 to 65535"))?;
        match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ipv6) if ipv6.contains(':') => Self::new(ipv6, port),
            _ if host.contains(':') => Err(malformed("write IPv6 as \"[::1]:80\"")),
            _ => Self::new(host, port),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Name(name, port) => write!(f, "{name}:{port}"),
            Self::Unix(path) => write!(f, "unix:{path}"),
        }
    }
}

impl<'de> Deserialize<'de> for Endpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}

/// An `http` or `https` URL. It may hold secrets, so only its scheme, host and port are ever shown.
#[derive(Clone, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"http://127.0.0.1:8500")]
pub struct HttpUrl(url::Url);

impl HttpUrl {
    /// Takes `HOST:PORT` for `http://HOST:PORT`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        match url::Url::parse(&format!("{scheme}{text}")) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            Ok(_) => Err("expected a URL that starts with http:// or https://".into()),
            Err(error) => Err(format!("not a valid URL: {error}")),
        }
    }

    /// The whole URL, with `segments` percent-encoded and added to its path.
    pub fn with_path(&self, segments: &[&str]) -> url::Url {
        let mut url = self.0.clone();
        if !segments.is_empty()
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop_if_empty().extend(segments);
        }
        url
    }
}

impl fmt::Display for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.origin().ascii_serialization())
    }
}

impl fmt::Debug for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<'de> Deserialize<'de> for HttpUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}

/// A list of HTTP statuses, each written as `503`, `500-504` or `5xx`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Statuses(pub(crate) Vec<StatusRange>);

/// A status such as `503`, a range such as `500-504`, or a class such as `5xx`.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"5xx", extend(
    "type" = ["integer", "string"],
    "minimum" = 100,
    "maximum" = 599,
    "pattern" = r"^[1-5]([0-9]{2}|[xX]{2})( ?- ?[1-5]([0-9]{2}|[xX]{2}))?$",
    "patternErrorMessage" = "Expected 503, 500-504 or 5xx.",
))]
pub(crate) struct StatusRange(pub RangeInclusive<u16>);

impl Statuses {
    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|range| range.0.contains(&status))
    }
}

impl<'de> Deserialize<'de> for StatusRange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            let lower = text.to_ascii_lowercase();
            let (first, last) = lower.split_once('-').unwrap_or((&lower, &lower));
            let code = |text: &str, digits| text.trim().replace("xx", digits).parse::<u16>();
            match (code(first, "00"), code(last, "99")) {
                (Ok(first @ 100..=599), Ok(last @ 100..=599)) if first <= last => {
                    Ok(Self(first..=last))
                }
                _ => Err(format!("expected 503, 500-504 or 5xx, found `{}`", shorten(text))),
            }
        })
    }
}

impl Serialize for StatusRange {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}-{}", self.0.start(), self.0.end()))
    }
}
