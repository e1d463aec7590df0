//! YAML to validated types. No other module reads YAML files.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod diagnostics;
mod effective;
mod file;
mod pool;
mod route;
mod schema;
mod server;
#[cfg(test)]
mod tests;
mod values;
mod warnings;
mod yaml;

pub use evenkeel_algorithms::{Algorithm, Ring, Weights};

pub use self::diagnostics::error::ConfigError;
pub use self::effective::EffectiveConfig;
pub use self::file::assembly::{BaseConfig, CheckedListener, CheckedPool, CheckedRoute};
pub use self::file::{Config, MAX_LISTENERS, MAX_POOLS, ips_overlap};
pub use self::pool::algorithms::{HashKey, RalbSettings};
pub use self::pool::backends::{
    BackendParams, Entry, ListFormat, MAX_BACKENDS, parse_backend_file, parse_backend_list,
};
pub use self::pool::cpu_sources::{PollFormat, PollSettings, PrometheusSettings};
pub use self::pool::destinations::DestinationId;
pub use self::pool::health::{HealthCheckConfig, ProbeKind};
pub use self::pool::sources::{
    ConsulSource, DnsSource, HttpSource, KubernetesSource, Record, ServicePort, SourceConfig,
};
pub use self::pool::sticky::{SameSite, Sticky};
pub use self::pool::{MAX_ATTEMPTS, PoolConfig, Protocol, ProxyProtocol, QueueConfig, Timeouts};
pub use self::route::action::{Action, MAX_SHARE, Mirror, Redirect, To};
pub use self::route::buffer::{Buffering, RouteBuffer};
pub use self::route::cache::RouteCache;
pub use self::route::compression::CompressedTypes;
pub use self::route::condition::{Condition, Subject};
pub use self::route::cors::Cors;
pub use self::route::files::Files;
pub use self::route::guard_settings::{Auth, BasicAuth};
pub use self::route::header_edits::{HeaderEdits, ResponseHeaders, is_same_to_cgi};
pub use self::route::htpasswd::Users;
pub use self::route::jwt::{Jwt, KeyLocation};
pub use self::route::key::RouteKey;
pub use self::route::limits::{ConcurrencyLimit, LimitKey, MAX_LIMITS, RateLimit};
pub use self::route::page::{ErrorPages, ErrorStatus, Page};
pub use self::route::response_rewrites::{
    CookieFlags, RedirectRewrites, Replacement, SameSiteEdit,
};
pub use self::route::rollback::Rollback;
pub use self::route::share::ShareEdits;
pub use self::route::{PathMatch, RouteConfig};
pub use self::schema::{backends_schema, config_schema};
pub use self::server::acme::AcmeConfig;
pub use self::server::admin_host::AdminHost;
pub use self::server::buffers::BufferLimits;
pub use self::server::certificate::{Certificate, CertificateFiles, expiry_of, subject_of};
pub use self::server::certificate_names::CertificateNames;
pub use self::server::listener_tls::{ClientAuth, ListenerTls, TlsVersion};
pub use self::server::log_fields::LogFields;
pub use self::server::revocation::{RevocationFile, RevocationLists};
pub use self::server::store::StoreConfig;
pub use self::server::ticket_secret::TicketSecret;
pub use self::server::traces::TracingConfig;
pub use self::server::{
    AccessLogConfig, ClientTimeouts, ListenerConfig, ListenerId, LogFormat, PerBackend,
    ServerConfig,
};
pub use self::values::address::Address;
pub use self::values::ca_bundle::check_ca_bundle;
pub use self::values::digest::ListDigest;
pub use self::values::file_store::HeldFiles;
pub use self::values::forms::{MAX_DURATION, parse_duration};
pub use self::values::grpc_type::GrpcType;
pub use self::values::host_pattern::HostPattern;
pub use self::values::key_set::{KeySet, MAX_KEY_SET_BYTES, SignatureAlgorithm, SignatureCheck};
pub use self::values::networks::Networks;
pub use self::values::pattern::{Literals, Pattern};
pub use self::values::pem::{check_key_pair, crypto_provider};
pub use self::values::subject_alt_name::SubjectAltName;
pub use self::values::template::{Part, PathTemplate, Template, Variable};
pub use self::values::tls::BackendTls;
pub use self::values::token::Token;
pub use self::values::zone::Zone;
pub use self::values::{DnsServer, Endpoint, HostName, HttpUrl, Name};
pub use self::yaml::document::{MAX_DOCUMENT_BYTES, Syntax, read_document};
pub use self::yaml::environment::Environment;
