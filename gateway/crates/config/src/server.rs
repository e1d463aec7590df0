//! The blocks that concern the whole process: `server`, `listeners`, `admin`, `metrics`,
//! `access_log`, `tracing` and `acme`. This folder may use `route`, `values` and `diagnostics`.

pub mod acme;
pub mod admin_host;
pub mod buffers;
pub mod cache;
pub mod certificate;
pub mod certificate_names;
pub mod listener_tls;
pub mod log_fields;
pub mod passthrough;
pub mod revocation;
pub mod store;
pub mod tcp;
pub mod ticket_secret;
pub mod traces;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use self::admin_host::AdminHost;
use self::buffers::BufferLimits;
use self::cache::CacheLimits;
use self::certificate_names::CertificateNames;
use self::listener_tls::ListenerTls;
use self::log_fields::LogFields;
use self::store::StoreConfig;
use self::tcp::TcpConfig;
use self::ticket_secret::TicketSecret;
use crate::diagnostics::error::ConfigError;
use crate::route::header_edits::FieldName;
use crate::values::forms::{Bind, Block, Size, Time, Within};
use crate::values::networks::Networks;
use crate::values::zone::Zone;
use crate::values::{DnsServer, Name};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerConfig {
    /// Threads that serve requests. Default: the CPUs available.
    #[serde(with = "Within::<1, 1024>")]
    pub threads: Option<u32>,
    /// Serve ordinary requests without Pingora's proxy, for less CPU.
    pub fast_path: bool,
    /// How long requests in flight may take after SIGTERM or an upgrade.
    #[serde(with = "Time::<0>")]
    pub drain_timeout: Duration,
    /// Unused connections to backends, in all. Default: half the descriptor limit, at most 65,536.
    #[serde(with = "Within::<1, 1_000_000>")]
    pub max_idle_upstream_connections: Option<u32>,
    /// Connections from clients. Default: half of the descriptors that idle connections leave.
    #[serde(with = "Within::<1, 10_000_000>")]
    pub max_connections: Option<u32>,
    /// A larger request head gets 431.
    #[serde(with = "Size::<1024, { 1 << 19 }>")]
    pub max_header_size: u64,
    /// Limits on waiting for clients.
    pub client_timeouts: ClientTimeouts,
    /// The room for buffered bodies.
    pub buffers: BufferLimits,
    /// The room for stored responses.
    pub cache: CacheLimits,
    /// The Redis or Valkey server for rate limits that are `shared`. Default: none.
    pub store: Option<StoreConfig>,
    /// Whose X-Forwarded-* and PROXY headers are believed.
    pub trusted_proxies: Networks,
    /// A file that keeps operator overrides across restarts. Default: none.
    pub state_file: Option<PathBuf>,
    /// A file with a secret of at least 32 bytes. TLS sessions resume on every gateway that has the same one. It is
    /// read again when it changes. Default: each process has keys of its own.
    pub ticket_secret_file: Option<PathBuf>,
    /// The secret of `ticket_secret_file`, as it was when the configuration was read.
    #[serde(skip)]
    pub ticket_secret: Option<TicketSecret>,
    /// For host names, wherever a source gives no `servers`. Default: the system's.
    pub dns_servers: Vec<DnsServer>,
    /// Where this gateway runs, for `prefer_zone`.
    pub zone: Option<Zone>,
}

impl ServerConfig {
    pub(crate) fn read_ticket_secret(&mut self, directory: &Path) -> Result<(), ConfigError> {
        if let Some(path) = &mut self.ticket_secret_file {
            *path = directory.join(&*path);
            let secret = TicketSecret::read(path);
            self.ticket_secret =
                Some(secret.map_err(|error| ConfigError::new(error).under("ticket_secret_file"))?);
        }
        Ok(())
    }
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            threads: None,
            fast_path: true,
            drain_timeout: Duration::from_secs(30),
            max_idle_upstream_connections: None,
            max_connections: None,
            max_header_size: 64 << 10,
            client_timeouts: ClientTimeouts::default(),
            buffers: BufferLimits::default(),
            cache: CacheLimits::default(),
            store: None,
            trusted_proxies: Networks::default(),
            state_file: None,
            ticket_secret_file: None,
            ticket_secret: None,
            dns_servers: Vec::new(),
            zone: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClientTimeouts {
    /// For a whole request head; before the first, for the PROXY header and TLS together.
    #[serde(with = "Time::<10>")]
    pub head: Duration,
    /// Between requests.
    #[serde(with = "Time::<10>")]
    pub idle: Duration,
    /// For each wait for a part of a request's body.
    #[serde(with = "Time::<10>")]
    pub read: Duration,
    /// For each wait to send a part of a response.
    #[serde(with = "Time::<10>")]
    pub write: Duration,
}

impl Default for ClientTimeouts {
    fn default() -> Self {
        let [head, idle, read, write] = [10, 75, 60, 60].map(Duration::from_secs);
        Self { head, idle, read, write }
    }
}

/// An address that takes clients.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ListenerConfig {
    /// `IP:PORT`. 0.0.0.0 is every IPv4 interface, and port 0 takes a free one.
    #[serde(with = "Bind")]
    pub address: SocketAddr,
    /// For the `listeners` of routes. Several listeners may share one.
    pub name: Option<Name>,
    /// Without `tls`, also take HTTP/2 with prior knowledge.
    #[serde(default)]
    pub h2c: bool,
    /// Require a PROXY header, which only `trusted_proxies` may send.
    #[serde(default)]
    pub proxy_protocol: bool,
    /// Pass connections to a pool without reading them as HTTP. Default: serve the routes.
    pub tcp: Option<TcpConfig>,
    /// On a listener that serves no HTTP, the only clients that may connect. Default: all.
    pub allow: Option<Networks>,
    /// On a listener that serves no HTTP, clients that may not connect, even if `allow` has them.
    #[serde(default)]
    pub deny: Networks,
    /// Serve HTTPS, with HTTP/2; with `tcp`, end TLS here. Default: no TLS.
    #[serde(default, with = "Block::<ListenerTls>")]
    pub tls: Option<ListenerTls>,
    /// Whose X-Forwarded-* and PROXY headers are believed here. Default: the server's.
    pub trusted_proxies: Option<Networks>,
    /// Where trusted proxies put the client's address. Default: X-Forwarded-For.
    pub client_ip_header: Option<FieldName>,
    /// How many earlier listeners have the same address, which only port 0 allows.
    #[serde(skip)]
    pub(crate) ordinal: usize,
}

/// What a listener is known by from one configuration to the next.
pub type ListenerId = (SocketAddr, usize);

impl ListenerConfig {
    /// The names of the listener's certificates, if it has `tls.strict_sni`.
    #[inline]
    pub fn strict_names(&self) -> Option<&CertificateNames> {
        self.tls.as_ref()?.strict_names.as_deref()
    }

    pub fn id(&self) -> ListenerId {
        (self.address, self.ordinal)
    }

    pub fn trusted_proxies<'a>(&'a self, server: &'a ServerConfig) -> &'a Networks {
        self.trusted_proxies.as_ref().unwrap_or(&server.trusted_proxies)
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct AdminConfig {
    /// `IP:PORT`. Commands look for it at 127.0.0.1:9901.
    #[serde(with = "Bind")]
    #[schemars(extend("examples" = ["127.0.0.1:9901"]))]
    pub address: SocketAddr,
    /// A file with the bearer token that changes need. Without one, changes are taken only on a
    /// loopback address.
    pub token_file: Option<PathBuf>,
    /// The names that requests may be addressed to, besides `localhost` and loopback IPs. Default: none on a
    /// loopback address, and any on another.
    #[serde(default)]
    pub hosts: Vec<AdminHost>,
    /// Serve HTTPS. Default: plain HTTP.
    #[serde(default, with = "Block::<ListenerTls>")]
    pub tls: Option<ListenerTls>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MetricsConfig {
    /// `IP:PORT` of a listener for /metrics, /healthz and /readyz only. Default: none.
    #[serde(with = "Bind")]
    #[schemars(extend("examples" = ["0.0.0.0:9902"]))]
    pub address: Option<SocketAddr>,
    /// As `admin.hosts`, for /metrics at `address`.
    pub hosts: Vec<AdminHost>,
    /// How many series each backend gets.
    pub per_backend: PerBackend,
    /// Serve HTTPS at `address`. Default: plain HTTP.
    #[serde(with = "Block::<ListenerTls>")]
    pub tls: Option<ListenerTls>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PerBackend {
    /// No series.
    None,
    /// Three: requests, QPS and whether it is up.
    Basic,
    /// Up to fourteen.
    #[default]
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AccessLogConfig {
    /// A file, or `"-"` for standard output.
    #[serde(deserialize_with = "log_path")]
    #[schemars(default = "standard_output")]
    pub path: Option<PathBuf>,
    /// The form of a line.
    pub format: LogFormat,
    /// Log query strings, which often hold secrets.
    pub query: bool,
    /// Fields to add to each line, by name. Each is a template, as in `tenant: "{header:x-tenant}"`.
    pub fields: LogFields,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    /// A JSON object, with every attempt.
    #[default]
    Json,
    /// nginx's combined format, followed by the time taken and the attempts.
    Combined,
}

fn standard_output() -> &'static str {
    "-"
}

/// `None` stands for standard output.
fn log_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    let path = Option::<PathBuf>::deserialize(deserializer)?;
    Ok(path.filter(|path| path != Path::new(standard_output())))
}
