//! The blocks that concern the whole process: `server`, `listeners`, `admin`, `metrics`, `access_log`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer};

use super::error::shorten;
use super::tls::ListenerTls;
use super::values::{
    DnsServer, at_least_ms, duration, from_text, required, size, socket_address, some_within,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct ServerConfig {
    #[serde(deserialize_with = "some_within::<_, 1, 1024>")]
    pub threads: Option<u32>,
    #[serde(deserialize_with = "duration")]
    pub drain_timeout: Duration,
    #[serde(deserialize_with = "some_within::<_, 1, 1_000_000>")]
    pub max_idle_upstream_connections: Option<u32>,
    #[serde(deserialize_with = "some_within::<_, 1, 10_000_000>")]
    pub max_connections: Option<u32>,
    #[serde(deserialize_with = "size::<_, 1024, { 1 << 19 }>")]
    pub max_header_size: u64,
    pub client_timeouts: ClientTimeouts,
    pub trusted_proxies: Vec<Network>,
    pub state_file: Option<PathBuf>,
    /// For host names, wherever a source gives no `servers`. Default: the system's.
    pub dns_servers: Vec<DnsServer>,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            threads: None,
            drain_timeout: Duration::from_secs(30),
            max_idle_upstream_connections: None,
            max_connections: None,
            max_header_size: 64 << 10,
            client_timeouts: ClientTimeouts::default(),
            trusted_proxies: Vec::new(),
            state_file: None,
            dns_servers: Vec::new(),
        }
    }
}

impl ServerConfig {
    pub fn trusts(&self, ip: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.0.contains(&ip))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default)]
pub struct ClientTimeouts {
    /// For a whole request head; before the first, for the PROXY header and TLS together.
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub head: Duration,
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub idle: Duration,
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub read: Duration,
    #[serde(deserialize_with = "at_least_ms::<_, 10>")]
    pub write: Duration,
}

impl Default for ClientTimeouts {
    fn default() -> Self {
        let [head, idle, read, write] = [10, 75, 60, 60].map(Duration::from_secs);
        Self { head, idle, read, write }
    }
}

/// A CIDR block, or one address.
#[derive(Clone, Copy, Debug)]
pub struct Network(IpNet);

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            network.map(Self).map_err(|_| {
                format!("expected an IP or a block such as 10.0.0.0/8, found `{}`", shorten(text))
            })
        })
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct ListenerConfig {
    #[serde(deserialize_with = "socket_address")]
    pub address: SocketAddr,
    #[serde(default)]
    pub h2c: bool,
    #[serde(default)]
    pub proxy_protocol: bool,
    #[serde(default, deserialize_with = "required")]
    pub tls: Option<ListenerTls>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct AdminConfig {
    #[serde(deserialize_with = "socket_address")]
    pub address: SocketAddr,
    pub token_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct MetricsConfig {
    #[serde(deserialize_with = "some_socket_address")]
    pub address: Option<SocketAddr>,
    pub per_backend: PerBackend,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PerBackend {
    None,
    Basic,
    #[default]
    All,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AccessLogConfig {
    /// `None`, written `-`, is standard output.
    pub path: Option<PathBuf>,
    pub format: LogFormat,
    /// Off by default, because queries often hold secrets.
    pub query: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Json,
    Combined,
}

fn some_socket_address<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<SocketAddr>, D::Error> {
    socket_address(deserializer).map(Some)
}
