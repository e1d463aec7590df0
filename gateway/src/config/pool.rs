//! One item of `pools`.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::backends::Entry;
use super::error::ConfigError;
use super::health::{HealthCheckConfig, PassiveHealth};
use super::sources::SourceConfig;
use super::values::{at_least_ms, duration, within};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct PoolConfig {
    pub algorithm: Algorithm,
    /// Sorted, so that the order in the file means nothing.
    pub backends: Vec<Entry>,
    pub discovery: Vec<SourceConfig>,
    #[serde(deserialize_with = "health_check")]
    pub health_check: Option<HealthCheckConfig>,
    pub passive_health: PassiveHealth,
    #[serde(deserialize_with = "within::<_, 0, 100>")]
    pub panic_threshold_percent: u32,
    #[serde(deserialize_with = "duration")]
    pub slow_start: Duration,
    pub timeouts: Timeouts,
    pub retries: Retries,
    pub keepalive: bool,
    pub vnswrr: VnswrrSettings,
    pub ralb: RalbSettings,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self {
            algorithm: Algorithm::Vnswrr,
            backends: Vec::new(),
            discovery: Vec::new(),
            health_check: None,
            passive_health: PassiveHealth::default(),
            panic_threshold_percent: 0,
            slow_start: Duration::ZERO,
            timeouts: Timeouts::default(),
            retries: Retries::default(),
            keepalive: true,
            vnswrr: VnswrrSettings::default(),
            ralb: RalbSettings::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Algorithm {
    Swrr,
    Vnswrr,
    Ralb,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Swrr => "swrr",
            Self::Vnswrr => "vnswrr",
            Self::Ralb => "ralb",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Timeouts {
    #[serde(deserialize_with = "at_least_ms::<_, 1>")]
    pub connect: Duration,
    #[serde(deserialize_with = "at_least_ms::<_, 1>")]
    pub read: Duration,
    #[serde(deserialize_with = "at_least_ms::<_, 1>")]
    pub write: Duration,
    #[serde(deserialize_with = "at_least_ms::<_, 1>")]
    pub upstream_idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(2),
            read: Duration::from_secs(60),
            write: Duration::from_secs(60),
            upstream_idle: Duration::from_secs(30),
        }
    }
}

/// The most attempts that a pool may allow a request.
pub const MAX_ATTEMPTS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Retries {
    /// Counts the first.
    #[serde(deserialize_with = "within::<_, 1, MAX_ATTEMPTS>")]
    pub attempts: u32,
}

impl Default for Retries {
    fn default() -> Self {
        Self { attempts: 3 }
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

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct RalbSettings {
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub interval: Duration,
    #[serde(deserialize_with = "ratio")]
    pub max_ratio: f64,
    pub dispatch: Dispatch,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dispatch {
    Smooth,
    Random,
}

impl Default for RalbSettings {
    fn default() -> Self {
        Self { interval: Duration::from_secs(3), max_ratio: 2.5, dispatch: Dispatch::Smooth }
    }
}

/// A bare key could mean "on, with the defaults" as well as "off".
fn health_check<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<HealthCheckConfig>, D::Error> {
    let unclear =
        || D::Error::custom("has no value; write `{}` for the defaults, or leave the key out");
    Option::deserialize(deserializer)?.map(Some).ok_or_else(unclear)
}

fn ratio<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        ratio @ 1.0..=100.0 => Ok(ratio),
        other => Err(D::Error::custom(format!("expected a number from 1 to 100, found {other}"))),
    }
}

impl PoolConfig {
    /// Checks what no single value can, and resolves relative paths against `directory`.
    pub(super) fn finish(&mut self, directory: &Path) -> Result<(), ConfigError> {
        if self.backends.is_empty() && self.discovery.is_empty() {
            return Err(ConfigError::new("needs `backends` or `discovery`"));
        }
        let mut seen = HashSet::new();
        if let Some(index) = self.backends.iter().position(|entry| !seen.insert(&entry.endpoint)) {
            let endpoint = &self.backends[index].endpoint;
            let message = format!("{endpoint} is listed twice; list it once, with a `weight`");
            return Err(ConfigError::new(message).at_index(index).under("backends"));
        }
        self.backends.sort_by(|a, b| a.endpoint.cmp(&b.endpoint));
        for index in 0..self.discovery.len() {
            let mut checked = self.discovery[index].finish(directory);
            if self.discovery[..index].contains(&self.discovery[index]) {
                checked = Err(ConfigError::new("repeats an earlier source"));
            }
            checked.map_err(|error| error.at_index(index).under("discovery"))?;
        }
        let check = self.health_check.as_ref().map_or(Ok(()), HealthCheckConfig::validate);
        check.map_err(|error| error.under("health_check"))
    }
}
