//! Single values, parsed into types that cannot be invalid.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::error::shorten;

const MAX_DURATION: Duration = Duration::from_secs(30 * 24 * 3600);

/// Reads text and converts it with `parse`.
pub(super) fn from_text<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// An optional block that must have a value if its key is there: a bare key could mean "on, with the
/// defaults" as well as "off".
pub(super) fn required<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let unclear =
        || D::Error::custom("has no value; write `{}` for the defaults, or leave the key out");
    Option::deserialize(deserializer)?.map(Some).ok_or_else(unclear)
}

pub(super) fn within<'de, D: Deserializer<'de>, const MIN: u32, const MAX: u32>(
    deserializer: D,
) -> Result<u32, D::Error> {
    let number = u32::deserialize(deserializer)?;
    if (MIN..=MAX).contains(&number) {
        Ok(number)
    } else {
        Err(D::Error::custom(format!("expected a number from {MIN} to {MAX}, found {number}")))
    }
}

pub(super) fn some_within<'de, D: Deserializer<'de>, const MIN: u32, const MAX: u32>(
    deserializer: D,
) -> Result<Option<u32>, D::Error> {
    within::<D, MIN, MAX>(deserializer).map(Some)
}

pub(super) fn port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u16>, D::Error> {
    Ok(Some(within::<D, 1, 65_535>(deserializer)? as u16))
}

pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    from_text(deserializer, parse_duration)
}

/// A duration of at least `MIN_MS` milliseconds.
pub(super) fn at_least_ms<'de, D: Deserializer<'de>, const MIN_MS: u64>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let parsed = duration(deserializer)?;
    if parsed < Duration::from_millis(MIN_MS) {
        return Err(D::Error::custom(format!("must be at least {MIN_MS}ms")));
    }
    Ok(parsed)
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let shown = shorten(text);
    if text.split(|c: char| !c.is_ascii_alphabetic()).any(|unit| unit == "M") {
        return Err(format!("`{shown}` could mean minutes or months; write `m` for minutes"));
    }
    // humantime panics on a sum that just overflows, which takes a longer text than this.
    if text.len() > 32 || text.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > 10)
    {
        return Err(format!("`{shown}` is too long for a time"));
    }
    match humantime::parse_duration(&text.to_ascii_lowercase()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(format!("`{shown}` is longer than the limit of 30 days")),
        Err(_) => Err(format!("expected a time with its unit, as in 500ms or 2s, found `{shown}`")),
    }
}

/// Bytes, as in `512`, `10MB`, `10MiB` or nginx's `10m`, which is the last.
pub(super) fn size<'de, D: Deserializer<'de>, const MIN: u64, const MAX: u64>(
    deserializer: D,
) -> Result<u64, D::Error> {
    from_text(deserializer, |text| {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = match &*unit.to_ascii_lowercase() {
            "" | "b" => 1.0,
            "kb" => 1e3,
            "mb" => 1e6,
            "gb" => 1e9,
            "k" | "kib" => 1024.0,
            "m" | "mib" => 1_048_576.0,
            "g" | "gib" => 1_073_741_824.0,
            _ => f64::NAN,
        };
        match number.trim().parse::<f64>().map(|number| (number * unit).ceil()) {
            Ok(bytes) if (MIN as f64..=MAX as f64).contains(&bytes) => Ok(bytes as u64),
            _ => Err(format!(
                "expected a size such as 64KiB, from {MIN} to {MAX} bytes, found `{}`",
                shorten(text)
            )),
        }
    })
}

pub(super) fn socket_address<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<SocketAddr, D::Error> {
    from_text(deserializer, |text| {
        text.parse().map_err(|_| {
            format!(
                "expected IP:PORT, as in 127.0.0.1:8080 or 0.0.0.0:80, found `{}`",
                shorten(text)
            )
        })
    })
}

/// `IP` or `IP:PORT`.
#[derive(Clone, Copy, Debug, PartialEq)]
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
        } else {
            Err(format!("`{}` is not a valid host name", shorten(text)))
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

/// Where a backend is, or the name that leads there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Endpoint {
    Ip(SocketAddr),
    Name(HostName, u16),
    Unix(String),
}

impl Endpoint {
    pub fn new(host: &str, port: u16) -> Result<Self, String> {
        if port == 0 {
            return Err(format!("`{}` has port 0", shorten(host)));
        }
        match host.parse::<IpAddr>() {
            Ok(ip) => Ok(Self::Ip(SocketAddr::new(ip.to_canonical(), port))),
            Err(_) => HostName::parse(host).map(|name| Self::Name(name, port)).map_err(|_| {
                format!("`{}` is neither an IP address nor a host name", shorten(host))
            }),
        }
    }

    /// Makes a socket's path absolute, and checks that it fits `sun_path` and a metric's label.
    pub(super) fn locate(&mut self, directory: &std::path::Path) -> Result<(), String> {
        let Self::Unix(path) = self else { return Ok(()) };
        let absolute =
            std::path::absolute(directory.join(&*path)).map_err(|error| error.to_string())?;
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

    fn parse(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.to_owned()));
        }
        let malformed = |fix: &str| format!("`{}` is not HOST:PORT; {fix}", shorten(text));
        if text.contains("://") {
            return Err("expected HOST:PORT, found a URL; leave out the scheme".into());
        }
        if text.contains(char::is_whitespace) {
            return Err(malformed("is a comma missing, or a line indented too far?"));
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
#[derive(Clone, PartialEq)]
pub struct HttpUrl(reqwest::Url);

impl HttpUrl {
    /// Takes `HOST:PORT` for `http://HOST:PORT`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        match reqwest::Url::parse(&format!("{scheme}{text}")) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self(url)),
            Ok(_) => Err("expected a URL that starts with http:// or https://".into()),
            Err(error) => Err(format!("not a valid URL: {error}")),
        }
    }

    /// The whole URL, with `segments` percent-encoded and added to its path.
    pub fn with_path(&self, segments: &[&str]) -> reqwest::Url {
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
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Statuses(pub(super) Vec<StatusRange>);

#[derive(Clone, Debug, PartialEq)]
pub(super) struct StatusRange(pub RangeInclusive<u16>);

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
