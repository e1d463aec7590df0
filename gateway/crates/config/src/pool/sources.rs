//! The items of a pool's `discovery`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::diagnostics::error::{ConfigError, shorten};
use crate::pool::backends::BackendParams;
use crate::values::file_store::FileStore;
use crate::values::forms::{Port, Time, port};
use crate::values::shapes::Verbatim;
use crate::values::zone::Zone;
use crate::values::{DnsServer, HostName, HttpUrl, from_text};

/// A source of backends.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(tag = "type")]
pub enum SourceConfig {
    /// A file that is watched for changes.
    File(FileSource),
    /// A URL that is polled.
    Http(HttpSource),
    /// A, AAAA or SRV records.
    Dns(DnsSource),
    /// A Consul service's passing and warning instances.
    Consul(ConsulSource),
    /// A Kubernetes Service's EndpointSlices.
    Kubernetes(KubernetesSource),
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct FileSource {
    /// A list like `backends`, or of Prometheus file_sd groups, in YAML or JSON.
    #[schemars(example = &"backends.yaml")]
    pub path: PathBuf,
    /// For addresses that have none.
    #[serde(default, deserialize_with = "port")]
    #[schemars(with = "Port")]
    pub port: Option<u16>,
    /// Use an answer that leaves the pool with no backends, rather than keep the last one.
    #[serde(default)]
    allow_empty: bool,
    /// Let the gateway become ready although this source has never answered.
    #[serde(default)]
    optional: bool,
    /// Its backends serve only when no primary may.
    #[serde(default)]
    backup: bool,
    /// The zone of those of its backends for which it gives none.
    zone: Option<Zone>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct HttpSource {
    /// Answers a GET with a list like `backends`, or as for Prometheus http_sd.
    #[schemars(extend("examples" = ["http://127.0.0.1:9000/targets"]))]
    pub url: HttpUrl,
    /// For addresses that have none.
    #[serde(default, deserialize_with = "port")]
    #[schemars(with = "Port")]
    pub port: Option<u16>,
    /// The time between requests.
    #[serde(default = "five_seconds", with = "Time::<10>")]
    pub interval: Duration,
    /// A file with a bearer token, read for each request.
    pub token_file: Option<PathBuf>,
    /// Use an answer that leaves the pool with no backends, rather than keep the last one.
    #[serde(default)]
    allow_empty: bool,
    /// Let the gateway become ready although this source has never answered.
    #[serde(default)]
    optional: bool,
    /// Its backends serve only when no primary may.
    #[serde(default)]
    backup: bool,
    /// The zone of those of its backends for which it gives none.
    zone: Option<Zone>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct DnsSource {
    /// The name to look up, again after each TTL.
    pub name: HostName,
    /// The kind of record.
    #[serde(default)]
    pub record: Record,
    /// The backends' port, unless `record` is `srv`. Default: 80.
    #[serde(default, deserialize_with = "port")]
    #[schemars(with = "Port")]
    pub(super) port: Option<u16>,
    /// The DNS servers to ask. Default: `server.dns_servers`, else the system's.
    #[serde(default)]
    pub servers: Vec<DnsServer>,
    /// Ask over TCP only, for servers that cut UDP answers without saying so.
    #[serde(default)]
    pub tcp: bool,
    /// Use an answer that leaves the pool with no backends, rather than keep the last one.
    #[serde(default)]
    allow_empty: bool,
    /// Let the gateway become ready although this source has never answered.
    #[serde(default)]
    optional: bool,
    /// Its backends serve only when no primary may.
    #[serde(default)]
    backup: bool,
    /// The zone of those of its backends for which it gives none.
    zone: Option<Zone>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// IPv4 addresses.
    #[default]
    A,
    /// IPv6 addresses.
    Aaaa,
    /// Hosts with their ports, weights and priorities.
    Srv,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct ConsulSource {
    /// The Consul agent's URL, or `HOST:PORT`.
    pub address: HttpUrl,
    /// The service's name.
    #[serde(deserialize_with = "registry_name")]
    #[schemars(example = &"api")]
    pub service: String,
    /// Default: the agent's own.
    pub datacenter: Option<String>,
    /// Only instances with this tag.
    pub tag: Option<String>,
    /// A file with an ACL token that has `service:read` and `node:read`.
    pub token_file: Option<PathBuf>,
    /// Use an answer that leaves the pool with no backends, rather than keep the last one.
    #[serde(default)]
    allow_empty: bool,
    /// Let the gateway become ready although this source has never answered.
    #[serde(default)]
    optional: bool,
    /// Its backends serve only when no primary may.
    #[serde(default)]
    backup: bool,
    /// The zone of those of its backends for which it gives none.
    zone: Option<Zone>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct KubernetesSource {
    /// Default: that of the gateway's pod, or of the kubeconfig's context.
    #[schemars(extend("examples" = ["default"]))]
    pub namespace: Option<HostName>,
    /// The Service's name.
    #[serde(deserialize_with = "registry_name")]
    #[schemars(example = &"api")]
    pub service: String,
    /// The name of a Service port, or the number of the pods' port. Optional with a single port.
    pub port: Option<ServicePort>,
    /// In place of `port`: the name of a Service port that has no letter, such as "80" or "80-8080".
    port_name: Option<Verbatim>,
    /// Default: $KUBECONFIG or ~/.kube/config, else the pod's service account.
    pub kubeconfig: Option<PathBuf>,
    /// Use an answer with no backends. On by default, because a stale address may by now be another
    /// pod's.
    #[serde(default = "yes")]
    allow_empty: bool,
    /// Let the gateway become ready although this source has never answered.
    #[serde(default)]
    optional: bool,
    /// Its backends serve only when no primary may.
    #[serde(default)]
    backup: bool,
    /// The zone of those of its backends for which it gives none.
    zone: Option<Zone>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "Port", extend("type" = ["integer", "string"]))]
pub enum ServicePort {
    /// The name of a port of the Service.
    Named(String),
    /// A port of the pods.
    Number(u16),
}

fn five_seconds() -> Duration {
    Duration::from_secs(5)
}

fn yes() -> bool {
    true
}

/// A name that goes into a registry's URL or label selector.
fn registry_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    from_text(deserializer, |text| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed) {
            Ok(text.to_owned())
        } else {
            Err(format!("`{}` is not a name of letters, digits, `-`, `_` and `.`", shorten(text)))
        }
    })
}

impl<'de> Deserialize<'de> for ServicePort {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| match text.parse() {
            Ok(number @ 1..) => Ok(Self::Number(number)),
            _ if text.contains(char::is_alphabetic) => Ok(Self::Named(text.to_ascii_lowercase())),
            _ => Err(format!("expected a port's name or number, found `{}`", shorten(text))),
        })
    }
}

impl DnsSource {
    /// The backends' port, for A and AAAA records.
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(80)
    }
}

impl SourceConfig {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Http(_) => "http",
            Self::Dns(_) => "dns",
            Self::Consul(_) => "consul",
            Self::Kubernetes(_) => "kubernetes",
        }
    }

    pub fn allow_empty(&self) -> bool {
        match self {
            Self::File(source) => source.allow_empty,
            Self::Http(source) => source.allow_empty,
            Self::Dns(source) => source.allow_empty,
            Self::Consul(source) => source.allow_empty,
            Self::Kubernetes(source) => source.allow_empty,
        }
    }

    pub fn is_optional(&self) -> bool {
        match self {
            Self::File(source) => source.optional,
            Self::Http(source) => source.optional,
            Self::Dns(source) => source.optional,
            Self::Consul(source) => source.optional,
            Self::Kubernetes(source) => source.optional,
        }
    }

    /// Whether the registry knows which of its instances fail. Its feed gives those as down.
    pub fn judges_health(&self) -> bool {
        matches!(self, Self::Consul(_) | Self::Kubernetes(_))
    }

    /// Applies the source's `backup` and `zone` to one of its backends.
    pub fn complete(&self, params: &mut BackendParams) {
        let (backup, zone) = match self {
            Self::File(source) => (source.backup, source.zone),
            Self::Http(source) => (source.backup, source.zone),
            Self::Dns(source) => (source.backup, source.zone),
            Self::Consul(source) => (source.backup, source.zone),
            Self::Kubernetes(source) => (source.backup, source.zone),
        };
        (params.rank, params.zone) =
            (params.rank.saturating_add(backup.into()), params.zone.or(zone));
    }

    pub(crate) fn finish(&mut self, store: FileStore<'_>) -> Result<(), ConfigError> {
        let (key, path) = match self {
            Self::File(source) if source.path.as_os_str().is_empty() => {
                return Err(ConfigError::new("is empty; name the file").under("path"));
            }
            Self::File(source) => ("path", Some(&mut source.path)),
            Self::Http(source) => ("token_file", source.token_file.as_mut()),
            Self::Consul(source) => ("token_file", source.token_file.as_mut()),
            Self::Kubernetes(source) => {
                if let Some(name) = source.port_name.take()
                    && source.port.replace(ServicePort::Named(name.0)).is_some()
                {
                    return Err(ConfigError::new("takes `port` or `port_name`, not both"));
                }
                ("kubeconfig", source.kubeconfig.as_mut())
            }
            Self::Dns(DnsSource { record: Record::Srv, port: Some(_), .. }) => {
                return Err(ConfigError::new("SRV records carry their own ports; leave it out")
                    .under("port"));
            }
            Self::Dns(_) => return Ok(()),
        };
        if let Some(path) = path {
            *path = store.on_disk(path).map_err(|error| error.under(key))?;
        }
        Ok(())
    }
}

/// Names the source for a log, without its secrets.
impl fmt::Display for SourceConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.kind())?;
        match self {
            Self::File(source) => source.path.display().fmt(f),
            Self::Http(source) => source.url.fmt(f),
            Self::Dns(source) => source.name.fmt(f),
            Self::Consul(source) => write!(f, "{} at {}", source.service, source.address),
            Self::Kubernetes(source) => source.service.fmt(f),
        }
    }
}
