//! A configuration that is put together from listeners, routes and pools which were each checked on their own.
//!
//! Each of those is a JSON value with the file's own keys, and an error's path starts inside that value. Their
//! authors need not be trusted with the gateway's disk: a value can name no file but those that are held with it.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value as Json;

use super::{Config, finish_listener, overlap, tcp_pools};
use crate::diagnostics::error::ConfigError;
use crate::effective::EffectiveConfig;
use crate::effective::parts::{Part, Parts};
use crate::effective::setting::Setting;
use crate::pool::PoolConfig;
use crate::route::RouteConfig;
use crate::route::loader::Loader;
use crate::server::ListenerConfig;
use crate::values::file_store::{FileStore, HeldFiles};
use crate::yaml::document::{Field, Node, Value, from_json, read_document};
use crate::yaml::environment::Environment;
use crate::yaml::include::{Document, Documents};

/// The keys that a base may not have, each with the reason.
const REFUSED: [(&str, &str); 5] = [
    ("listeners", "the controller supplies the listeners"),
    ("routes", "the controller supplies the routes"),
    ("pools", "the controller supplies the pools"),
    ("include", "it adds routes and pools, which the controller supplies"),
    ("acme", "the controller supplies the listeners with their certificates"),
];

/// The settings of a process without listeners, routes and pools: `server`, `admin`, `metrics`, `access_log`,
/// `tracing` and `error_pages`.
#[derive(Clone)]
pub struct BaseConfig {
    config: Arc<Config>,
    parts: Parts,
}

/// A listener that is valid on its own. It is cheap to clone.
#[derive(Clone)]
pub struct CheckedListener {
    listener: Arc<ListenerConfig>,
    part: Arc<Part>,
}

/// A route that is valid on its own. It is cheap to clone.
#[derive(Clone)]
pub struct CheckedRoute {
    for_each_host: Arc<[Arc<RouteConfig>]>,
    part: Arc<Part>,
}

/// A pool that is valid on its own. It is cheap to clone.
#[derive(Clone)]
pub struct CheckedPool {
    pool: Arc<PoolConfig>,
    part: Arc<Part>,
    has_check_without_type: bool,
}

impl BaseConfig {
    /// Reads the file at `path`. With no file, or an empty one, every setting has its default.
    pub fn load(
        path: Option<&Path>,
        environment: Option<Environment>,
    ) -> Result<Self, ConfigError> {
        let Some(path) = path else { return Self::read(b"", Path::new(""), environment) };
        let directory = path.parent().unwrap_or(Path::new(""));
        Self::read(&read_document(path)?, directory, environment)
            .map_err(|error| error.in_file(path))
    }

    fn read(
        bytes: &[u8],
        directory: &Path,
        environment: Option<Environment>,
    ) -> Result<Self, ConfigError> {
        let document = Documents::new(environment).parse(bytes)?.unwrap_or_else(|| {
            let root = Node { line: 0, value: Value::Map([].into()) };
            Document { unexpanded: root.clone(), root }
        });
        let root = &document.root;
        if let Some((key, why)) = REFUSED.iter().find(|(key, _)| root.field(key).is_some()) {
            let message = format!("cannot be in this file, since {why}; leave it out");
            return Err(root.locate(ConfigError::new(message).under(key)));
        }
        let config =
            Config::of_main_file(&with_no_listeners(root), directory, &mut Loader::default());
        Ok(Self {
            config: Arc::new(config.map_err(|error| root.locate(error))?),
            parts: Parts::of(&Setting::of_file(&document, Path::new("")))?,
        })
    }

    /// Checks one item of `listeners`.
    pub fn listener(
        &self,
        value: &Json,
        files: &HeldFiles,
    ) -> Result<CheckedListener, ConfigError> {
        let node = node_of(value)?;
        let mut listener = ListenerConfig::deserialize(&node)?;
        self.check_listener_address(listener.address)?;
        if listener.tls.as_ref().is_some_and(|tls| !tls.acme.is_empty()) {
            let error = ConfigError::new("needs a configuration file; use `certificates` here");
            return Err(error.under("acme").under("tls"));
        }
        finish_listener(&mut listener, &self.config.server, FileStore::Held(files))?;
        let part = Part::new("listeners", &Setting::of_item("listeners", &node))?;
        Ok(CheckedListener { listener: Arc::new(listener), part })
    }

    /// Checks one item of `routes`, but not whether the pools and listeners that it names exist.
    pub fn route(&self, value: &Json) -> Result<CheckedRoute, ConfigError> {
        let node = node_of(value)?;
        let mut route = RouteConfig::deserialize(&node)?;
        route.finish(FileStore::Held(&HeldFiles::new()), &mut Loader::default())?;
        let mut for_each_host = Vec::new();
        route.add_for_each_host(&mut for_each_host);
        let part = Part::new("routes", &Setting::of_item("routes", &node))?;
        Ok(CheckedRoute { for_each_host: for_each_host.into(), part })
    }

    /// Checks one item of `pools`. The result must be assembled under the same `name`.
    pub fn pool(
        &self,
        name: &str,
        value: &Json,
        files: &HeldFiles,
    ) -> Result<CheckedPool, ConfigError> {
        let node = node_of(value)?;
        let mut pool = PoolConfig::deserialize(&node)?;
        self.config.finish_pool(name, &mut pool, FileStore::Held(files))?;
        Ok(CheckedPool {
            pool: Arc::new(pool),
            part: Part::new(name, &Setting::of_item("pools", &node))?,
            has_check_without_type: tcp_pools::has_check_without_type(&node),
        })
    }

    /// Fails if a listener at `address` would clash with that of `admin` or of `metrics`.
    pub fn check_listener_address(&self, address: SocketAddr) -> Result<(), ConfigError> {
        let admin = self.config.admin.as_ref().map(|admin| admin.address);
        for (key, own) in [("admin", admin), ("metrics", self.config.metrics.address)] {
            if own.is_some_and(|own| overlap(address, own)) {
                let message =
                    format!("{address} is already taken by `{key}.address`; use another port");
                return Err(ConfigError::new(message).under("address"));
            }
        }
        Ok(())
    }

    /// Puts the parts together, and makes the checks that span them. `routes` stand in the order of a file. Any
    /// of the three may be empty. The configuration shares its routes and pools with the parts.
    pub fn assemble(
        &self,
        listeners: Vec<CheckedListener>,
        routes: Vec<CheckedRoute>,
        pools: BTreeMap<String, CheckedPool>,
    ) -> Result<Config, ConfigError> {
        let (mut config, mut parts) = (Config::clone(&self.config), self.parts.clone());
        for checked in listeners {
            config.listeners.push(Arc::unwrap_or_clone(checked.listener));
            parts.listeners.push(checked.part);
        }
        for checked in routes {
            config.routes.extend_from_slice(&checked.for_each_host);
            parts.routes.push(checked.part);
        }
        let mut without_check_type = Vec::new();
        let pools = pools.into_iter().map(|(name, checked)| {
            without_check_type.extend(checked.has_check_without_type.then(|| name.clone()));
            parts.pools.push(checked.part);
            (name, checked.pool)
        });
        config.pools = pools.collect();

        config.check_listeners()?;
        config.number_listeners();
        config.check_routes().map_err(|(route, error)| {
            let written = config.routes.chunk_by(|_, next| next.is_for_further_host);
            let earlier =
                written.take_while(|copies| copies.iter().all(|own| !std::ptr::eq(&**own, route)));
            error.at_index(earlier.count()).under("routes")
        })?;
        config.check_totals().map_err(|error| error.under("pools"))?;
        config.check_tcp_pools().map_err(|error| error.under("listeners"))?;
        config.default_to_tcp_checks(|name| without_check_type.iter().any(|own| own == name));
        config.effective = EffectiveConfig::new(parts, &config).into();
        Ok(config)
    }
}

/// The value as a tree, if it is within the limits of a file.
fn node_of(value: &Json) -> Result<Node, ConfigError> {
    let node = from_json(value.clone());
    Documents::new(None).admit(&node)?;
    Ok(node)
}

/// Adds an empty `listeners`, the one key that a file must have.
fn with_no_listeners(root: &Node) -> Node {
    let Value::Map(fields) = &root.value else { return root.clone() };
    let empty = Node { line: 0, value: Value::Null };
    let listeners = Field { key: "listeners".into(), line: 0, node: empty };
    Node { line: root.line, value: Value::Map(fields.iter().cloned().chain([listeners]).collect()) }
}
