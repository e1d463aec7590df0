//! A pool's `algorithm`, and each algorithm's own block.

use std::time::Duration;

use http::HeaderName;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::uri::PathAndQuery;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::error::shorten;
use super::health::request_path;
use super::values::{at_least_ms, from_text, port, required, within};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Algorithm {
    Swrr,
    Vnswrr,
    Ralb,
    RoundRobin,
    Random,
    LeastConn,
    Latency,
    Hash,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Swrr => "swrr",
            Self::Vnswrr => "vnswrr",
            Self::Ralb => "ralb",
            Self::RoundRobin => "round_robin",
            Self::Random => "random",
            Self::LeastConn => "least_conn",
            Self::Latency => "latency",
            Self::Hash => "hash",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct VnswrrSettings {
    #[serde(deserialize_with = "within::<_, 1, 65_536>")]
    pub max_init: u32,
}

impl Default for VnswrrSettings {
    fn default() -> Self {
        Self { max_init: 256 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HashSettings {
    pub key: HashKey,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum HashKey {
    #[default]
    ClientIp,
    Path,
    Header(HeaderName),
    Cookie(String),
}

impl<'de> Deserialize<'de> for HashKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            let (kind, name) = text.split_once(':').unwrap_or((text, ""));
            // A cookie's name is a token, as a header's is, but keeps its letter case.
            match (&*kind.trim().to_ascii_lowercase(), name.trim(), name.trim().parse()) {
                ("client_ip", "", _) => Ok(Self::ClientIp),
                ("path", "", _) => Ok(Self::Path),
                ("header", _, Ok(name)) => Ok(Self::Header(name)),
                ("cookie", name, Ok(_)) => Ok(Self::Cookie(name.to_owned())),
                _ => Err(format!(
                    "expected client_ip, path, header:NAME or cookie:NAME, found `{}`",
                    shorten(text)
                )),
            }
        })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct RalbSettings {
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub interval: Duration,
    #[serde(deserialize_with = "ratio")]
    pub max_ratio: f64,
    pub dispatch: Dispatch,
    /// Compute and export weights without using them, whichever algorithm is chosen.
    pub shadow: bool,
    /// A response header that holds CPU use as a percentage.
    #[serde(deserialize_with = "report_header")]
    pub header: Option<HeaderName>,
    #[serde(deserialize_with = "required")]
    pub poll: Option<PollSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dispatch {
    Smooth,
    Random,
}

impl Default for RalbSettings {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(3),
            max_ratio: 2.5,
            dispatch: Dispatch::Smooth,
            shadow: false,
            header: None,
            poll: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct PollSettings {
    /// Default: the backend's own.
    #[serde(deserialize_with = "port")]
    pub port: Option<u16>,
    #[serde(deserialize_with = "request_path")]
    pub path: PathAndQuery,
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub interval: Duration,
    #[serde(deserialize_with = "within::<_, 1, 100_000>")]
    pub max_per_second: u32,
}

impl Default for PollSettings {
    fn default() -> Self {
        let path = PathAndQuery::from_static("/load");
        Self { port: None, path, interval: Duration::from_secs(1), max_per_second: 500 }
    }
}

fn ratio<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        ratio @ 1.0..=100.0 => Ok(ratio),
        other => Err(D::Error::custom(format!("expected a number from 1 to 100, found {other:?}"))),
    }
}

/// The header is stripped from every response, so it must not be one that the response needs.
fn report_header<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<HeaderName>, D::Error> {
    from_text(deserializer, |text| match text.parse() {
        Ok(name)
            if ![CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING].contains(&name) =>
        {
            Ok(Some(name))
        }
        _ => Err(format!(
            "expected a header of its own, such as x-cpu-percent, found `{}`",
            shorten(text)
        )),
    })
}
