//! One item of `pools`, with a file for each of its larger keys. This folder may use `values`,
//! `yaml` and `diagnostics`.

pub mod algorithms;
pub mod backends;
pub mod cpu_sources;
pub mod destinations;
pub mod health;
pub mod sources;
pub mod sticky;

use std::collections::HashSet;
use std::time::Duration;

use evenkeel_algorithms::{Algorithm, Ring, Settings, Weights};
use lb_algos::ralb::Controller;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::algorithms::{HashSettings, RalbSettings, VnswrrSettings};
use self::backends::{Entry, locate_sockets};
use self::cpu_sources::{PollFormat, PollSettings};
use self::destinations::DestinationId;
use self::health::{HealthCheckConfig, PassiveHealth};
use self::sources::{Record, SourceConfig};
use self::sticky::Sticky;
use crate::diagnostics::error::ConfigError;
use crate::values::file_store::FileStore;
use crate::values::forms::{Block, OptionalTime, Time, Within};
use crate::values::tls::BackendTls;
use crate::values::zone::{PreferZone, Zone};
use crate::values::{DnsServer, Endpoint, HostName, Name, Statuses};

/// A group of backends, and how requests are shared among them.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("anyOf" = [{"required": ["backends"]}, {"required": ["discovery"]}, {"required": ["unavailable_status"]}]))]
pub struct PoolConfig {
    /// How a backend is chosen.
    pub algorithm: Algorithm,
    /// Fixed backends. They are sorted by address, so their order here means nothing.
    pub backends: Vec<Entry>,
    /// Sources of more backends. The first to name an address gives its weight.
    pub discovery: Vec<SourceConfig>,
    /// A `file` or `http` source of drains and weights, which many gateways can share. Default: none.
    pub overrides: Option<SourceConfig>,
    /// Probe each backend; `{}` asks for /healthz. Default: no active check.
    #[serde(with = "Block::<HealthCheckConfig>")]
    pub health_check: Option<HealthCheckConfig>,
    /// Eject backends that fail requests.
    pub passive_health: PassiveHealth,
    /// With a smaller share of the primaries healthy, health is ignored.
    #[serde(with = "Within::<0, 100>")]
    pub panic_threshold_percent: u32,
    /// How long a backend that enters rotation takes to reach its full share.
    #[serde(with = "Time::<0>")]
    pub slow_start: Duration,
    /// How long backends that a source has replaced may serve on, while the new ones have yet to pass a
    /// health check. 0s turns that off.
    #[serde(with = "Time::<0>")]
    pub handover: Duration,
    /// Limits on waiting for backends.
    pub timeouts: Timeouts,
    /// Retries on other backends. A request that a backend may have acted on is retried only if its
    /// method is idempotent.
    pub retries: Retries,
    /// Hold requests, in order, while all backends are at `max_conns`. Default: none, so 503 at once.
    #[serde(with = "Block::<QueueConfig>")]
    pub queue: Option<QueueConfig>,
    /// The status for a request that no backend can serve. With this key, a pool may have no backends. Default: 503.
    #[serde(with = "Within::<500, 599>")]
    pub unavailable_status: Option<u32>,
    /// Keep each client on one backend, by a cookie; `{}` names it `route`. Default: none.
    #[serde(with = "Block::<Sticky>")]
    pub sticky: Option<Sticky>,
    /// Reuse connections to backends.
    pub keepalive: bool,
    /// What to speak to backends.
    pub protocol: Protocol,
    /// Use TLS to backends; `{}` verifies them against the system's CAs. Default: no TLS.
    #[serde(with = "Block::<BackendTls>")]
    pub tls: Option<BackendTls>,
    /// Start each connection to a backend with a PROXY header that names the client. Default: none.
    pub proxy_protocol: Option<ProxyProtocol>,
    /// Settings of `algorithm: hash`.
    pub hash: HashSettings,
    /// Settings of `algorithm: vnswrr`.
    pub vnswrr: VnswrrSettings,
    /// Settings of `algorithm: ralb`, and of CPU reports under any algorithm.
    pub ralb: RalbSettings,
    /// Keep requests in `server.zone` while enough of it is healthy. Default: zones are ignored.
    #[serde(with = "Block::<PreferZone>")]
    pub prefer_zone: Option<PreferZone>,
    #[serde(skip)]
    pub inherited: Inherited,
    /// What `backends` and `discovery` lead to.
    #[serde(skip)]
    pub destinations: Vec<DestinationId>,
}

/// What a pool takes from `server`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inherited {
    pub zone: Option<Zone>,
    pub dns_servers: Vec<DnsServer>,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self {
            algorithm: Algorithm::Vnswrr,
            backends: Vec::new(),
            discovery: Vec::new(),
            overrides: None,
            health_check: None,
            passive_health: PassiveHealth::default(),
            panic_threshold_percent: 0,
            slow_start: Duration::ZERO,
            handover: Duration::from_secs(30),
            timeouts: Timeouts::default(),
            retries: Retries::default(),
            queue: None,
            unavailable_status: None,
            sticky: None,
            keepalive: true,
            protocol: Protocol::Http1,
            tls: None,
            proxy_protocol: None,
            hash: HashSettings::default(),
            vnswrr: VnswrrSettings::default(),
            ralb: RalbSettings::default(),
            prefer_zone: None,
            inherited: Inherited::default(),
            destinations: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// HTTP/1.1.
    Http1,
    /// HTTP/2, as gRPC needs: by ALPN with `tls`, and with prior knowledge without.
    Http2,
}

/// A version of the PROXY protocol.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProxyProtocol {
    /// A line of text.
    V1,
    /// A binary header.
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Timeouts {
    /// For opening a connection.
    #[serde(with = "Time::<1>")]
    pub connect: Duration,
    /// For each wait to read, not the whole response.
    #[serde(with = "Time::<1>")]
    pub read: Duration,
    /// For each wait to write, not the whole request.
    #[serde(with = "Time::<1>")]
    pub write: Duration,
    /// How long an unused connection is kept.
    #[serde(with = "Time::<1>")]
    pub upstream_idle: Duration,
    /// For silence on a WebSocket, another tunnel or a TCP connection, in place of `read`.
    #[serde(with = "Time::<1>")]
    pub tunnel: Duration,
    /// For a whole request, with its queueing, retries and response, but not a tunnel. Default: none.
    #[serde(with = "OptionalTime::<1>")]
    pub total: Option<Duration>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(2),
            read: Duration::from_secs(60),
            write: Duration::from_secs(60),
            upstream_idle: Duration::from_secs(30),
            tunnel: Duration::from_secs(3_600),
            total: None,
        }
    }
}

/// The most attempts that a pool or a route may allow a request.
pub const MAX_ATTEMPTS: u32 = 16;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Retries {
    /// The most attempts at a request, counting the first.
    #[serde(with = "Within::<1, MAX_ATTEMPTS>")]
    pub attempts: u32,
    /// Retries after timeouts, invalid responses and `statuses`, as a share of the pool's requests.
    /// 0 turns those off.
    #[serde(with = "Within::<0, 100>")]
    pub budget_percent: u32,
    /// Answers after which an idempotent request tries another backend.
    pub statuses: Statuses,
}

impl Default for Retries {
    fn default() -> Self {
        Self { attempts: 3, budget_percent: 20, statuses: Statuses::default() }
    }
}

/// Checks the `retries.statuses` of a pool or a route.
pub(crate) fn check_retried_statuses(statuses: &Statuses) -> Result<(), ConfigError> {
    if statuses.0.iter().any(|range| *range.0.start() < 400) {
        let error = ConfigError::new("takes only statuses of 400 and above");
        return Err(error.under("statuses").under("retries"));
    }
    Ok(())
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct QueueConfig {
    /// How long a request may wait before it gets 503.
    #[serde(with = "Time::<1>")]
    pub timeout: Duration,
    /// The most requests that may wait. Further ones get 503 at once.
    #[serde(with = "Within::<1, 1_000_000>")]
    pub max: u32,
}

impl Default for QueueConfig {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(5), max: 1_000 }
    }
}

impl PoolConfig {
    /// Those of other algorithms are left out, so that an edit of them rebuilds nothing.
    pub fn algorithm_settings(&self) -> Settings {
        match self.algorithm {
            Algorithm::Vnswrr => Settings::Vnswrr { max_init: self.vnswrr.max_init as usize },
            Algorithm::Ralb => Settings::Ralb(self.ralb.dispatch),
            Algorithm::Hash => Settings::Hash(self.hash.ring),
            _ => Settings::None,
        }
    }

    /// Whether the pool is empty on purpose, and only answers with its `unavailable_status`.
    pub fn has_no_sources(&self) -> bool {
        self.backends.is_empty() && self.discovery.is_empty()
    }

    /// Whether RALB's weights are computed, to be used or only shown.
    pub fn runs_ralb(&self) -> bool {
        self.algorithm.definition().weights == Weights::Steered || self.ralb.shadow
    }

    /// Whether RALB's weights are used.
    pub fn is_steered(&self) -> bool {
        self.algorithm.definition().weights == Weights::Steered && !self.ralb.shadow
    }

    pub fn ralb_controller(&self) -> Option<Controller> {
        let mut controller = Controller::default();
        (controller.max_ratio, controller.shadow) = (self.ralb.max_ratio, self.ralb.shadow);
        self.runs_ralb().then_some(controller)
    }

    /// How long a change in traffic takes to show in the figures of a monitoring system, if one is asked.
    pub fn cpu_lag(&self, backends: usize) -> Duration {
        let exporter =
            self.ralb.poll.as_ref().filter(|poll| poll.format == PollFormat::NodeExporter);
        let queried = self.ralb.prometheus.as_ref().map(|query| query.lag.max(query.interval));
        exporter.map(|poll| poll.interval_among(backends)).max(queried).unwrap_or_default()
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

    /// Checks what no single value can, and looks up in `store` what the pool names.
    pub(crate) fn finish(&mut self, name: &str, store: FileStore<'_>) -> Result<(), ConfigError> {
        if !Name::is_valid(name) {
            return Err(ConfigError::new(format!("a pool's {}", Name::RULE)));
        }
        if let Some(sticky) = &mut self.sticky {
            sticky.finish(name, store).map_err(|error| error.under("sticky"))?;
        }
        if self.prefer_zone.is_some() && self.inherited.zone.is_none() {
            return Err(ConfigError::new(
                "needs `server.zone`, to know which zone is this gateway's",
            )
            .under("prefer_zone"));
        }
        self.ralb.poll.iter_mut().for_each(PollSettings::finish);
        if let Some(prometheus) = &mut self.ralb.prometheus {
            prometheus.finish(store).map_err(|error| error.under("prometheus").under("ralb"))?;
        }
        check_retried_statuses(&self.retries.statuses)?;
        if self.has_no_sources() && self.unavailable_status.is_none() {
            return Err(ConfigError::new(
                "needs `backends` or `discovery`, as in `backends: [127.0.0.1:9001]`",
            ));
        }
        if self.protocol == Protocol::Http2 && !self.keepalive {
            return Err(ConfigError::new(
                "cannot be turned off with `protocol: http2`; leave it out",
            )
            .under("keepalive"));
        }
        locate_sockets(&mut self.backends, store).map_err(|error| error.under("backends"))?;
        let is_socket = |entry: &Entry| matches!(entry.endpoint, Endpoint::Unix(_));
        if self.algorithm_settings() == Settings::Hash(Ring::Ketama)
            && let Some(index) = self.backends.iter().position(is_socket)
        {
            let message = "a Unix socket has no place on a ketama ring; leave `hash.ring` out";
            return Err(ConfigError::new(message).at_index(index).under("backends"));
        }
        let only_name = self.only_host_name();
        if let Some(tls) = &mut self.tls {
            tls.sni = tls.sni.take().or(only_name);
            tls.load(store).map_err(|error| error.under("tls"))?;
        }
        let mut seen = HashSet::new();
        if let Some(index) = self.backends.iter().position(|entry| !seen.insert(&entry.endpoint)) {
            let endpoint = &self.backends[index].endpoint;
            let message = format!("{endpoint} is listed twice; list it once, with a `weight`");
            return Err(ConfigError::new(message).at_index(index).under("backends"));
        }
        self.backends.sort_by(|a, b| a.endpoint.cmp(&b.endpoint));
        for index in 0..self.discovery.len() {
            let mut checked = self.discovery[index].finish(store);
            if self.discovery[..index].contains(&self.discovery[index]) {
                checked = Err(ConfigError::new("repeats an earlier source; remove it"));
            }
            checked.map_err(|error| error.at_index(index).under("discovery"))?;
        }
        self.destinations = destinations::of(self);
        match &mut self.overrides {
            Some(source @ (SourceConfig::File(_) | SourceConfig::Http(_))) => source.finish(store),
            Some(_) => Err(ConfigError::new("must be of `type: file` or `type: http`")),
            None => Ok(()),
        }
        .map_err(|error| error.under("overrides"))?;
        let check = self.health_check.as_ref().map_or(Ok(()), HealthCheckConfig::validate);
        check.map_err(|error| error.under("health_check"))
    }
}
