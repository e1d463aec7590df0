//! YAML to validated types. No other module reads YAML files.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod action;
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
mod route_options;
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

pub use evenkeel_algorithms::{Algorithm, Ring, Weights};

pub use self::action::{Action, Redirect};
pub use self::address::Address;
pub use self::algorithms::{HashKey, RalbSettings};
pub use self::backends::{
    BackendParams, Entry, MAX_BACKENDS, parse_backend_file, parse_backend_list,
};
pub use self::document::{MAX_DOCUMENT_BYTES, Syntax, read_document};
pub use self::error::ConfigError;
pub use self::file::{Config, MAX_LISTENERS};
pub use self::forms::parse_duration;
pub use self::health::{HealthCheckConfig, ProbeKind};
pub use self::pool::{MAX_ATTEMPTS, PoolConfig, Protocol, QueueConfig};
pub use self::route::{HostPattern, RouteConfig};
pub use self::route_options::{HeaderEdits, RateLimit, is_same_to_cgi};
pub use self::schema::{backends_schema, config_schema};
pub use self::server::{AccessLogConfig, ClientTimeouts, LogFormat, PerBackend, ServerConfig};
pub use self::sources::{
    ConsulSource, DnsSource, HttpSource, KubernetesSource, Record, ServicePort, SourceConfig,
};
pub use self::tls::{BackendTls, ListenerTls, crypto_provider};
pub use self::token::Token;
pub use self::values::{DnsServer, Endpoint, HostName, HttpUrl};
