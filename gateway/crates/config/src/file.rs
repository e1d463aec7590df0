//! The configuration file as a whole, and the checks that span its parts.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::advice;
use crate::backends::{self, MAX_BACKENDS};
use crate::document::{self, Syntax, read_document};
use crate::error::ConfigError;
use crate::forms::Block;
use crate::pool::PoolConfig;
use crate::route::RouteConfig;
use crate::server::{AccessLogConfig, AdminConfig, ListenerConfig, MetricsConfig, ServerConfig};
use crate::token::Token;

const VERSION: u32 = 1;
/// An upgrade hands all the listening sockets over in one message.
pub const MAX_LISTENERS: usize = 200;
const MAX_POOLS: usize = 10_000;
const MAX_SOURCES: usize = 10_000;

/// The file that `evenkeel run -c FILE` serves. Relative paths are relative to it.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(title = "Evenkeel configuration", extend("patternProperties" = {
    "^[xX]-": {"description": "Ignored. A place for anchors."},
}))]
pub struct Config {
    /// The version of the file's format.
    #[serde(default, rename = "version")]
    #[schemars(with = "i32", extend("const" = VERSION))]
    _version: Option<u32>,
    /// Settings of the whole process.
    #[serde(default)]
    pub server: ServerConfig,
    /// The listener for the status page, the admin API and metrics. Default: none.
    pub admin: Option<AdminConfig>,
    /// Prometheus metrics.
    #[serde(default)]
    pub metrics: MetricsConfig,
    /// A line for each request; `{}` writes JSON to standard output. Default: none.
    #[serde(default, with = "Block::<AccessLogConfig>")]
    pub access_log: Option<AccessLogConfig>,
    /// Where clients connect.
    #[schemars(length(min = 1, max = MAX_LISTENERS))]
    pub listeners: Vec<ListenerConfig>,
    /// Where requests go: by exact host, then wildcard, then any; then by the longest path. Their
    /// order means nothing.
    #[schemars(length(min = 1))]
    pub routes: Vec<RouteConfig>,
    /// Groups of backends, by the names that routes use.
    pub pools: BTreeMap<String, PoolConfig>,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let bytes = read_document(path)?;
        let directory = path.parent().unwrap_or(Path::new(""));
        Self::parse(&bytes, directory).map_err(|error| error.in_file(path))
    }

    /// Relative paths in the text are relative to `directory`.
    pub fn parse(bytes: &[u8], directory: &Path) -> Result<Self, ConfigError> {
        let root = document::parse(bytes, Syntax::Yaml)?;
        let read = || {
            if matches!(&root.value, document::Value::Text(text) if advice::is_nginx(text)) {
                return Err(ConfigError::new(advice::IMPORT_NGINX));
            }
            // Before the rest, whose keys another version may have changed.
            check_version(&root).map_err(|error| error.under("version"))?;
            let is_extension = |key: &str| key.starts_with("x-") || key.starts_with("X-");
            let mut config = Self::deserialize(&root.without(is_extension))?;
            config.check_listeners()?;
            config.finish_listeners(directory).map_err(|error| error.under("listeners"))?;
            config.finish_pools(directory).map_err(|error| error.under("pools"))?;
            config.finish_routes().map_err(|error| error.under("routes"))?;
            let token_file = config.admin.as_mut().and_then(|admin| admin.token_file.as_mut());
            let log = config.access_log.as_mut().and_then(|log| log.path.as_mut());
            for path in token_file.into_iter().chain(log).chain(&mut config.server.state_file) {
                *path = directory.join(&*path);
            }
            Ok(config)
        };
        read().map_err(|error| root.locate(error))
    }

    pub fn read_admin_token(&self) -> Result<Option<Token>, ConfigError> {
        let file = self.admin.as_ref().and_then(|admin| admin.token_file.as_deref());
        file.map(Token::read)
            .transpose()
            .map_err(|error| ConfigError::new(error).under("token_file").under("admin"))
    }

    /// Each with its place in the file. The order stays the same through reloads, which may
    /// rearrange the listeners but not change their addresses.
    pub fn listeners_by_address(&self) -> Vec<(usize, &ListenerConfig)> {
        let mut listeners: Vec<_> = self.listeners.iter().enumerate().collect();
        listeners.sort_by_key(|(_, listener)| listener.address);
        listeners
    }

    fn finish_listeners(&mut self, directory: &Path) -> Result<(), ConfigError> {
        for (index, listener) in self.listeners.iter_mut().enumerate() {
            let checked = match &mut listener.tls {
                _ if listener.proxy_protocol && self.server.trusted_proxies.is_empty() => {
                    Err(ConfigError::new("needs server.trusted_proxies, to say who may send it")
                        .under("proxy_protocol"))
                }
                Some(_) if listener.h2c => {
                    Err(ConfigError::new("leave it out: TLS always offers HTTP/2").under("h2c"))
                }
                Some(tls) => tls.load(directory).map_err(|error| error.under("tls")),
                None => Ok(()),
            };
            checked.map_err(|error| error.at_index(index))?;
        }
        Ok(())
    }

    fn check_listeners(&self) -> Result<(), ConfigError> {
        if !(1..=MAX_LISTENERS).contains(&self.listeners.len()) {
            return Err(ConfigError::new(format!("needs 1 to {MAX_LISTENERS} addresses"))
                .under("listeners"));
        }
        let mut taken: Vec<SocketAddr> = Vec::new();
        let mut take = |address: SocketAddr| {
            let overlaps = |other: &&SocketAddr| {
                let either_is_any = other.ip().is_unspecified() || address.ip().is_unspecified();
                other.port() == address.port()
                    && other.is_ipv4() == address.is_ipv4()
                    && (either_is_any || other.ip() == address.ip())
            };
            if let Some(other) = taken.iter().find(overlaps).filter(|_| address.port() != 0) {
                let message = format!(
                    "{address} is already taken in this file, by {other}; use another port"
                );
                return Err(ConfigError::new(message).under("address"));
            }
            taken.push(address);
            Ok(())
        };
        for (index, listener) in self.listeners.iter().enumerate() {
            take(listener.address).map_err(|error| error.at_index(index).under("listeners"))?;
        }
        let admin = self.admin.as_ref().map(|admin| admin.address);
        for (key, address) in [("admin", admin), ("metrics", self.metrics.address)] {
            address.map_or(Ok(()), &mut take).map_err(|error| error.under(key))?;
        }
        Ok(())
    }

    fn finish_pools(&mut self, directory: &Path) -> Result<(), ConfigError> {
        if self.pools.values().map(|pool| pool.backends.len()).sum::<usize>() > MAX_BACKENDS {
            return Err(backends::too_many_backends());
        }
        let sources: usize = self.pools.values().map(|pool| pool.discovery.len()).sum();
        if self.pools.len() > MAX_POOLS || sources > MAX_SOURCES {
            let message =
                format!("exceeds the limit of {MAX_POOLS} pools or {MAX_SOURCES} sources");
            return Err(ConfigError::new(message));
        }
        for (name, pool) in &mut self.pools {
            check_pool_name(name)
                .and_then(|()| pool.finish(directory))
                .map_err(|error| error.under(name))?;
        }
        Ok(())
    }

    fn finish_routes(&mut self) -> Result<(), ConfigError> {
        if self.routes.is_empty() {
            return Err(ConfigError::new("needs at least one route, as in `- pool: NAME`"));
        }
        let mut seen = HashMap::new();
        for (index, route) in self.routes.iter_mut().enumerate() {
            route.finish().map_err(|error| error.at_index(index))?;
            let route = &*route;
            if let Some(pool) = route.action.pool().filter(|&pool| !self.pools.contains_key(pool)) {
                let names: Vec<&str> = self.pools.keys().map(String::as_str).collect();
                let error = match pool.contains(':') {
                    true => ConfigError::new(
                        "expected the name of one of `pools`; addresses go in that pool's `backends`",
                    ),
                    false => advice::unknown("pool", pool, &names),
                };
                return Err(error.under("pool").at_index(index));
            }
            if let Some(first) =
                seen.insert((&route.host, &route.path, route.action.is_only_for_plain()), index)
            {
                let message = format!(
                    "{route} is already matched by routes[{first}]; give one another `host` or `path`"
                );
                return Err(ConfigError::new(message).at_index(index));
            }
        }
        Ok(())
    }
}

fn check_version(root: &document::Node) -> Result<(), ConfigError> {
    match root.field("version").map(|field| u32::deserialize(&field.node)).transpose()? {
        None | Some(VERSION) => Ok(()),
        Some(other) => {
            Err(ConfigError::new(format!("this build reads version {VERSION}, not {other}")))
        }
    }
}

/// A pool's name goes into URLs, labels and logs as it is.
fn check_pool_name(name: &str) -> Result<(), ConfigError> {
    // Letters include the marks that many scripts put on them.
    let allowed =
        |c: char| c.is_alphanumeric() || unicode_ident::is_xid_continue(c) || "-_.:".contains(c);
    if name.chars().count() <= 128
        && name.chars().all(allowed)
        && name.contains(char::is_alphanumeric)
    {
        Ok(())
    } else {
        Err(ConfigError::new("a pool's name is up to 128 letters, digits, `-`, `_`, `.` and `:`"))
    }
}
