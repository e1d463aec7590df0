use std::collections::BTreeSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::SocketAddr;
use std::str::FromStr;

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Socket paths are kept for the life of the process, so that an address is small and `Copy`. They
/// come only from local files, never from a registry or a request.
static PATHS: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

/// Where a backend is: `IP:PORT` or `unix:PATH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Ip(SocketAddr),
    Unix(&'static str),
}

impl Address {
    pub fn unix(path: &str) -> Self {
        let mut paths = PATHS.lock();
        let path = paths.get(path).copied().unwrap_or_else(|| String::leak(path.to_owned()));
        paths.insert(path);
        Self::Unix(path)
    }

    /// Parses text from a request. A socket path that was never listed gives `None`.
    pub fn known(text: &str) -> Option<Self> {
        match text.strip_prefix("unix:") {
            Some(path) => PATHS.lock().get(path).copied().map(Self::Unix),
            None => text.parse().ok().map(Self::Ip),
        }
    }

    /// Another port of the same machine. A Unix socket has none, and stays as it is.
    pub fn with_port(self, port: Option<u16>) -> Self {
        match (self, port) {
            (Self::Ip(address), Some(port)) => Self::Ip(SocketAddr::new(address.ip(), port)),
            _ => self,
        }
    }

    /// A `Host` for a request that has none.
    pub fn authority(self) -> String {
        match self {
            Self::Ip(address) => address.to_string(),
            Self::Unix(_) => "localhost".into(),
        }
    }
}

/// Each request looks its backend up twice, and the derived hash writes an IPv4 address in several parts.
impl Hash for Address {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        match self {
            Self::Ip(SocketAddr::V4(own)) => {
                hasher.write_u64(u64::from(own.ip().to_bits()) << 16 | u64::from(own.port()));
            }
            Self::Ip(own) => own.hash(hasher),
            Self::Unix(path) => path.hash(hasher),
        }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = text.strip_prefix("unix:").map(Self::unix).or_else(|| Self::known(text));
        address.ok_or("expected IP:PORT or unix:PATH")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{path}"),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
