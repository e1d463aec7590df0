//! One item of `pools`.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use lb_algos::ralb::Controller;
use serde::Deserialize;

use super::algorithms::{Algorithm, HashSettings, RalbSettings, VnswrrSettings};
use super::backends::{Entry, locate_sockets};
use super::error::ConfigError;
use super::health::{HealthCheckConfig, PassiveHealth};
use super::sources::{Record, SourceConfig};
use super::tls::BackendTls;
use super::values::{Endpoint, HostName, at_least_ms, duration, required, within};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct PoolConfig {
    pub algorithm: Algorithm,
    /// Sorted, so that the order in the file means nothing.
    pub backends: Vec<Entry>,
    pub discovery: Vec<SourceConfig>,
    #[serde(deserialize_with = "required")]
    pub health_check: Option<HealthCheckConfig>,
    pub passive_health: PassiveHealth,
    #[serde(deserialize_with = "within::<_, 0, 100>")]
    pub panic_threshold_percent: u32,
    #[serde(deserialize_with = "duration")]
    pub slow_start: Duration,
    pub timeouts: Timeouts,
    pub retries: Retries,
    pub keepalive: bool,
    pub protocol: Protocol,
    #[serde(deserialize_with = "required")]
    pub tls: Option<BackendTls>,
    pub hash: HashSettings,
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
            protocol: Protocol::Http1,
            tls: None,
            hash: HashSettings::default(),
            vnswrr: VnswrrSettings::default(),
            ralb: RalbSettings::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Http1,
    /// By ALPN with `tls`, and with prior knowledge without.
    Http2,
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
    /// For silence on a WebSocket, in place of `read`.
    #[serde(deserialize_with = "at_least_ms::<_, 1>")]
    pub tunnel: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(2),
            read: Duration::from_secs(60),
            write: Duration::from_secs(60),
            upstream_idle: Duration::from_secs(30),
            tunnel: Duration::from_secs(3_600),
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
    #[serde(deserialize_with = "within::<_, 0, 100>")]
    pub budget_percent: u32,
}

impl Default for Retries {
    fn default() -> Self {
        Self { attempts: 3, budget_percent: 20 }
    }
}

impl PoolConfig {
    /// Whether RALB's weights are computed, to be used or only shown.
    pub fn runs_ralb(&self) -> bool {
        self.algorithm == Algorithm::Ralb || self.ralb.shadow
    }

    /// Whether RALB's weights are used.
    pub fn is_steered(&self) -> bool {
        self.algorithm == Algorithm::Ralb && !self.ralb.shadow
    }

    pub fn ralb_controller(&self) -> Option<Controller> {
        let mut controller = Controller::default();
        (controller.max_ratio, controller.shadow) = (self.ralb.max_ratio, self.ralb.shadow);
        self.runs_ralb().then_some(controller)
    }

    /// The host name that all the pool's backends go by, if there is one.
    fn only_host_name(&self) -> Option<HostName> {
        let listed = self.backends.iter().map(|entry| match &entry.endpoint {
            Endpoint::Name(name, _) => Some(name),
            _ => None,
        });
        let mut names = listed.chain(self.discovery.iter().map(|source| match source {
            SourceConfig::Dns(dns) if dns.record != Record::Srv => Some(&dns.name),
            _ => None,
        }));
        let first = names.next()??;
        names.all(|name| name == Some(first)).then(|| first.clone())
    }

    /// Checks what no single value can, and resolves relative paths against `directory`.
    pub(super) fn finish(&mut self, directory: &Path) -> Result<(), ConfigError> {
        if self.backends.is_empty() && self.discovery.is_empty() {
            return Err(ConfigError::new("needs `backends` or `discovery`"));
        }
        if self.protocol == Protocol::Http2 && !self.keepalive {
            return Err(
                ConfigError::new("cannot be turned off with `protocol: http2`").under("keepalive")
            );
        }
        locate_sockets(&mut self.backends, directory).map_err(|error| error.under("backends"))?;
        let only_name = self.only_host_name();
        if let Some(tls) = &mut self.tls {
            tls.sni = tls.sni.take().or(only_name);
            tls.load(directory).map_err(|error| error.under("tls"))?;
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
