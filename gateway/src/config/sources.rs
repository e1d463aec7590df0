//! The items of a pool's `discovery`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::error::{ConfigError, shorten};
use super::values::{DnsServer, HostName, HttpUrl, at_least_ms, from_text, port};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceConfig {
    File(FileSource),
    Http(HttpSource),
    Dns(DnsSource),
    Consul(ConsulSource),
    Kubernetes(KubernetesSource),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct FileSource {
    pub path: PathBuf,
    #[serde(default)]
    allow_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct HttpSource {
    pub url: HttpUrl,
    #[serde(default = "five_seconds", deserialize_with = "at_least_ms::<_, 10>")]
    pub interval: Duration,
    pub token_file: Option<PathBuf>,
    #[serde(default)]
    allow_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct DnsSource {
    pub name: HostName,
    #[serde(default)]
    pub record: Record,
    #[serde(default, deserialize_with = "port")]
    port: Option<u16>,
    #[serde(default)]
    pub servers: Vec<DnsServer>,
    /// Ask over TCP only, for servers that cut UDP answers without saying so.
    #[serde(default)]
    pub tcp: bool,
    #[serde(default)]
    allow_empty: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    #[default]
    A,
    Aaaa,
    Srv,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ConsulSource {
    pub address: HttpUrl,
    #[serde(deserialize_with = "registry_name")]
    pub service: String,
    pub datacenter: Option<String>,
    pub tag: Option<String>,
    pub token_file: Option<PathBuf>,
    #[serde(default)]
    allow_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct KubernetesSource {
    /// Default: that of the gateway's pod, or of the kubeconfig's context.
    pub namespace: Option<HostName>,
    #[serde(deserialize_with = "registry_name")]
    pub service: String,
    /// May be left out for a Service with one port.
    pub port: Option<ServicePort>,
    pub kubeconfig: Option<PathBuf>,
    /// On by default, because a stale address may by now be another pod's.
    #[serde(default = "yes")]
    allow_empty: bool,
}

#[derive(Clone, Debug, PartialEq)]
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

    pub(super) fn finish(&mut self, directory: &Path) -> Result<(), ConfigError> {
        let path = match self {
            Self::File(source) if source.path.as_os_str().is_empty() => {
                return Err(ConfigError::new("is empty").under("path"));
            }
            Self::File(source) => Some(&mut source.path),
            Self::Http(source) => source.token_file.as_mut(),
            Self::Consul(source) => source.token_file.as_mut(),
            Self::Kubernetes(source) => source.kubeconfig.as_mut(),
            Self::Dns(DnsSource { record: Record::Srv, port: Some(_), .. }) => {
                return Err(ConfigError::new("SRV records carry their own ports").under("port"));
            }
            Self::Dns(_) => None,
        };
        if let Some(path) = path {
            *path = directory.join(&*path);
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
