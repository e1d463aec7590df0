//! Each algorithm's own block in a pool.

use std::time::Duration;

use evenkeel_algorithms::{Dispatch, Ring};
use http::HeaderName;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::diagnostics::error::shorten;
use crate::pool::cpu_sources::{PollSettings, PrometheusSettings};
use crate::values::forms::{Block, Time, Within};
use crate::values::from_text;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct VnswrrSettings {
    /// The most steps of the cycle that are computed at a time.
    #[serde(with = "Within::<1, 65_536>")]
    pub max_init: u32,
}

impl Default for VnswrrSettings {
    fn default() -> Self {
        Self { max_init: 256 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HashSettings {
    /// What to hash: `client_ip`, `path`, `uri` (the path with its query), `host`, `header:NAME` or
    /// `cookie:NAME`. `binary_client_ip` is for nginx's `$binary_remote_addr`.
    pub key: HashKey,
    /// How keys are placed.
    pub ring: Ring,
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(with = "String", extend(
    "examples" = ["client_ip", "path", "uri", "host", "header:X-User", "cookie:session"],
    "pattern" = r"^((binary_)?client_ip|path|uri|host|(header|cookie): ?\S+)$",
    "patternErrorMessage" = "Expected client_ip, path, uri, host, header:NAME or cookie:NAME.",
))]
pub enum HashKey {
    #[default]
    ClientIp,
    BinaryClientIp,
    Path,
    Uri,
    Host,
    Header(HeaderName),
    Cookie(String),
}

impl Serialize for HashKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::ClientIp => serializer.serialize_str("client_ip"),
            Self::BinaryClientIp => serializer.serialize_str("binary_client_ip"),
            Self::Path => serializer.serialize_str("path"),
            Self::Uri => serializer.serialize_str("uri"),
            Self::Host => serializer.serialize_str("host"),
            Self::Header(name) => serializer.collect_str(&format_args!("header:{name}")),
            Self::Cookie(name) => serializer.collect_str(&format_args!("cookie:{name}")),
        }
    }
}

impl<'de> Deserialize<'de> for HashKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            let (kind, name) = text.split_once(':').unwrap_or((text, ""));
            // A cookie's name is a token, as a header's is, but keeps its letter case.
            match (&*kind.trim().to_ascii_lowercase(), name.trim(), name.trim().parse()) {
                ("client_ip", "", _) => Ok(Self::ClientIp),
                ("binary_client_ip", "", _) => Ok(Self::BinaryClientIp),
                ("path", "", _) => Ok(Self::Path),
                ("uri", "", _) => Ok(Self::Uri),
                ("host", "", _) => Ok(Self::Host),
                ("header", _, Ok(name)) => Ok(Self::Header(name)),
                ("cookie", name, Ok(_)) => Ok(Self::Cookie(name.to_owned())),
                _ => Err(format!(
                    "expected client_ip, path, uri, host, header:NAME or cookie:NAME, found `{}`",
                    shorten(text)
                )),
            }
        })
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RalbSettings {
    /// How often weights are adjusted.
    #[serde(with = "Time::<10>")]
    pub interval: Duration,
    /// How far CPU reports may move a weight, up or down, as a factor.
    #[serde(deserialize_with = "ratio")]
    #[schemars(range(min = 1, max = 100))]
    pub max_ratio: f64,
    /// How requests are shared out by the weights.
    pub dispatch: Dispatch,
    /// Compute and export weights without using them, whichever algorithm is chosen.
    pub shadow: bool,
    /// A response header that holds CPU use from 0 to 100. Default: ORCA reports only.
    #[serde(deserialize_with = "report_header")]
    #[schemars(with = "String", example = &"x-cpu-percent")]
    pub header: Option<HeaderName>,
    /// Ask each backend, its `evenkeel agent` or its node_exporter for its CPU use. Default: no polling.
    #[serde(with = "Block::<PollSettings>")]
    pub poll: Option<PollSettings>,
    /// Ask Prometheus for the whole pool's CPU use. Default: none.
    pub prometheus: Option<PrometheusSettings>,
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
            prometheus: None,
        }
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
