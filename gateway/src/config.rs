//! YAML to validated types. No other module reads YAML files.

mod address;
mod advice;
mod algorithms;
mod backends;
mod document;
mod error;
mod file;
mod forms;
mod health;
mod pool;
mod reader;
mod route;
mod route_actions;
mod schema;
mod server;
mod sources;
mod synonyms;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod values;
mod warnings;

pub use address::Address;
pub use algorithms::{Algorithm, Dispatch, HashKey, RalbSettings};
pub use backends::{BackendParams, Entry, MAX_BACKENDS, parse_backend_file, parse_backend_list};
pub use document::{MAX_DOCUMENT_BYTES, Syntax, read_document};
pub use error::ConfigError;
pub use file::{Config, MAX_LISTENERS};
pub use forms::parse_duration;
pub use health::{HealthCheckConfig, ProbeKind};
pub use pool::{MAX_ATTEMPTS, PoolConfig, Protocol};
pub use route::{HostPattern, RouteConfig};
pub use route_actions::{HeaderEdits, RateLimit, Redirect, is_same_to_cgi};
pub use schema::{backends_schema, config_schema};
pub use server::{AccessLogConfig, ClientTimeouts, LogFormat, PerBackend, ServerConfig};
pub use sources::{
    ConsulSource, DnsSource, HttpSource, KubernetesSource, Record, ServicePort, SourceConfig,
};
pub use tls::{BackendTls, ListenerTls, crypto_provider};
pub use token::Token;
pub use values::{DnsServer, Endpoint, HostName, HttpUrl};
