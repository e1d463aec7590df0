//! YAML to validated types. No other module reads YAML files.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod acme;
mod action;
mod address;
mod admin_host;
mod advice;
mod algorithms;
mod backends;
mod certificate;
mod condition;
mod cpu_sources;
mod document;
mod environment;
mod error;
mod file;
mod files;
mod forms;
mod guards;
mod header_edits;
mod health;
mod host_pattern;
mod htpasswd;
mod include;
mod listener_tls;
mod loader;
mod networks;
mod page;
mod pattern;
mod pool;
mod reader;
mod response_rewrites;
mod route;
mod schema;
mod server;
mod shadowing;
mod shapes;
mod sources;
mod sticky;
mod synonyms;
mod template;
#[cfg(test)]
mod tests;
mod tls;
mod token;
mod traces;
mod unguarded;
mod unknown_key;
mod values;
mod warnings;
mod zone;

pub use evenkeel_algorithms::{Algorithm, Ring, Weights};

pub use self::acme::AcmeConfig;
pub use self::action::{Action, Mirror, Redirect, To};
pub use self::address::Address;
pub use self::admin_host::AdminHost;
pub use self::algorithms::{HashKey, RalbSettings};
pub use self::backends::{
    BackendParams, Entry, ListFormat, MAX_BACKENDS, parse_backend_file, parse_backend_list,
};
pub use self::certificate::{Certificate, CertificateFiles, expiry_of, subject_of};
pub use self::condition::{Condition, Subject};
pub use self::cpu_sources::{PollFormat, PollSettings, PrometheusSettings};
pub use self::document::{MAX_DOCUMENT_BYTES, Syntax, read_document};
pub use self::environment::Environment;
pub use self::error::ConfigError;
pub use self::file::{Config, MAX_LISTENERS};
pub use self::files::Files;
pub use self::forms::parse_duration;
pub use self::guards::{Auth, BasicAuth, RateLimit};
pub use self::header_edits::{HeaderEdits, ResponseHeaders, is_same_to_cgi};
pub use self::health::{HealthCheckConfig, ProbeKind};
pub use self::host_pattern::HostPattern;
pub use self::htpasswd::Users;
pub use self::listener_tls::{ClientAuth, ListenerTls, TlsVersion};
pub use self::networks::Networks;
pub use self::page::{ErrorPages, ErrorStatus, Page};
pub use self::pattern::Pattern;
pub use self::pool::{MAX_ATTEMPTS, PoolConfig, Protocol, QueueConfig};
pub use self::response_rewrites::{RedirectRewrites, Replacement};
pub use self::route::{PathMatch, RouteConfig};
pub use self::schema::{backends_schema, config_schema};
pub use self::server::{
    AccessLogConfig, ClientTimeouts, ListenerConfig, ListenerId, LogFormat, PerBackend,
    ServerConfig,
};
pub use self::sources::{
    ConsulSource, DnsSource, HttpSource, KubernetesSource, Record, ServicePort, SourceConfig,
};
pub use self::sticky::{SameSite, Sticky};
pub use self::template::{Part, PathTemplate, Template, Variable};
pub use self::tls::{BackendTls, crypto_provider};
pub use self::token::Token;
pub use self::traces::TracingConfig;
pub use self::values::{DnsServer, Endpoint, HostName, HttpUrl, Name};
pub use self::zone::Zone;
