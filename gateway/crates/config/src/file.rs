//! The configuration file as a whole, and the checks that span its parts.

pub mod assembly;
mod tcp_pools;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::advice;
use crate::diagnostics::error::ConfigError;
use crate::effective::EffectiveConfig;
use crate::effective::parts::Parts;
use crate::effective::setting::Setting;
use crate::pool::PoolConfig;
use crate::pool::backends::{self, MAX_BACKENDS};
use crate::pool::destinations::DestinationId;
use crate::route::RouteConfig;
use crate::route::limits;
use crate::route::loader::Loader;
use crate::route::page::{ErrorPages, finish_error_pages};
use crate::server::acme::AcmeConfig;
use crate::server::traces::TracingConfig;
use crate::server::{AccessLogConfig, AdminConfig, ListenerConfig, MetricsConfig, ServerConfig};
use crate::values::HostName;
use crate::values::file_store::FileStore;
use crate::values::forms::Block;
use crate::values::template::Variable;
use crate::values::token::Token;
use crate::yaml::document::{self, Node, read_document};
use crate::yaml::environment::Environment;
use crate::yaml::include::{self, Documents};

const VERSION: u32 = 1;
/// An upgrade hands all the listening sockets over in one message.
pub const MAX_LISTENERS: usize = 200;
pub const MAX_POOLS: usize = 10_000;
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
    /// Traces, sent by OTLP. Default: none.
    pub tracing: Option<TracingConfig>,
    /// The CA for listeners with `tls.acme`. Default: none.
    #[serde(default, with = "Block::<AcmeConfig>")]
    pub acme: Option<AcmeConfig>,
    /// Where clients connect.
    #[schemars(length(min = 1, max = MAX_LISTENERS))]
    pub listeners: Vec<ListenerConfig>,
    /// Files with more `routes` and `pools`, as in `[conf.d/*.yaml]`.
    #[serde(default)]
    include: Vec<String>,
    /// Pages for the gateway's own errors, by status.
    #[serde(default)]
    pub error_pages: ErrorPages,
    /// Where requests go: by exact host, then wildcard, then any; then by `priority`, `exact`, `regex`
    /// and the longest `path`.
    #[serde(default, deserialize_with = "shared_routes")]
    #[schemars(length(min = 1))]
    pub routes: Vec<Arc<RouteConfig>>,
    /// Groups of backends, by the names that routes use.
    #[serde(default, deserialize_with = "shared_pools")]
    pub pools: BTreeMap<String, Arc<PoolConfig>>,
    /// What the admin API may show of the configuration, and its hash.
    #[serde(skip)]
    pub effective: Arc<EffectiveConfig>,
}

/// What a file may have, whether it is the main one or included.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fragment {
    #[serde(deserialize_with = "shared_routes")]
    routes: Vec<Arc<RouteConfig>>,
    #[serde(deserialize_with = "shared_pools")]
    pools: BTreeMap<String, Arc<PoolConfig>>,
}

fn shared_routes<'de, D: Deserializer<'de>>(routes: D) -> Result<Vec<Arc<RouteConfig>>, D::Error> {
    Ok(Vec::<RouteConfig>::deserialize(routes)?.into_iter().map(Arc::new).collect())
}

fn shared_pools<'de, D: Deserializer<'de>>(
    pools: D,
) -> Result<BTreeMap<String, Arc<PoolConfig>>, D::Error> {
    let pools = BTreeMap::<String, PoolConfig>::deserialize(pools)?;
    Ok(pools.into_iter().map(|(name, pool)| (name, Arc::new(pool))).collect())
}

impl Config {
    /// With an `environment`, `${NAME}` in values is expanded.
    pub fn load(path: &Path, environment: Option<Environment>) -> Result<Self, ConfigError> {
        let directory = path.parent().unwrap_or(Path::new(""));
        Self::read(&read_document(path)?, directory, environment)
            .map_err(|error| error.in_file(path))
    }

    /// Relative paths in the text are relative to `directory`.
    pub fn parse(bytes: &[u8], directory: &Path) -> Result<Self, ConfigError> {
        Self::read(bytes, directory, None)
    }

    fn read(
        bytes: &[u8],
        directory: &Path,
        environment: Option<Environment>,
    ) -> Result<Self, ConfigError> {
        let (mut documents, mut loader) = (Documents::new(environment), Loader::default());
        let is_empty = || ConfigError::new("is empty; it needs `listeners`, `routes` and `pools`");
        let main = documents.parse(bytes)?.ok_or_else(is_empty)?;
        let root = main.root.clone();
        let mut config =
            Self::of_main_file(&root, directory, &mut loader).map_err(|e| root.locate(e))?;
        if config.listeners.is_empty() {
            return Err(root.locate(wrong_number_of_listeners()));
        }
        let mut settings = Setting::of_file(&main, Path::new(""));
        let included = include::find(&config.include, directory);
        let mut roots = HashMap::from([(None, root)]);
        for file in included.map_err(|error| roots[&None].locate(error.under("include")))? {
            let file: Arc<Path> = file.into();
            let mut add = || {
                let Some(own) = documents.parse(&read_document(&file)?)? else { return Ok(None) };
                let folder = file.parent().unwrap_or(Path::new(""));
                let added = Fragment::deserialize(&own.root)
                    .and_then(|more| config.add(more, Some(&file), folder, &mut loader));
                added.map_err(|error| own.root.locate(error))?;
                settings.merge(Setting::of_file(
                    &own,
                    folder.strip_prefix(directory).unwrap_or(folder),
                ));
                Ok(Some(own.root))
            };
            let root = add().map_err(|error: ConfigError| error.in_file(&file))?;
            roots.extend(root.map(|root| (Some(file), root)));
        }
        if config.routes.is_empty() && config.listeners.iter().any(ListenerConfig::serves_http) {
            let error =
                ConfigError::new("needs at least one route, as in `routes: [{pool: NAME}]`");
            return Err(roots[&None].locate(error.under("routes")));
        }
        config.check_routes().map_err(|(route, error)| {
            let Some((file, index)) = &route.position else { return error };
            let error = roots[file].locate(error.at_index(*index).under("routes"));
            file.iter().fold(error, |error, file| error.in_file(file))
        })?;
        config.check_totals().map_err(|error| roots[&None].locate(error.under("pools")))?;
        config.check_tcp_pools().map_err(|error| roots[&None].locate(error.under("listeners")))?;
        config.default_to_tcp_checks(|name| {
            let mut written =
                roots.values().filter_map(|root| root.field("pools")?.node.field(name));
            written.any(|pool| tcp_pools::has_check_without_type(&pool.node))
        });
        config.effective = EffectiveConfig::new(Parts::of(&settings)?, &config).into();
        Ok(config)
    }

    /// Pools with the same static backends, or with the same discovery source, have one in common.
    pub fn destinations_of(&self, pool: &str) -> &[DestinationId] {
        self.pools.get(pool).map_or(&[], |pool| &pool.destinations)
    }

    fn of_main_file(
        root: &Node,
        directory: &Path,
        loader: &mut Loader,
    ) -> Result<Self, ConfigError> {
        if matches!(&root.value, document::Value::Text(text) if advice::is_nginx(text)) {
            return Err(ConfigError::new(advice::IMPORT_NGINX));
        }
        // Before the rest, whose keys another version may have changed.
        check_version(root).map_err(|error| error.under("version"))?;
        let mut config = Self::deserialize(root)?;
        config.check_listeners()?;
        config.finish_listeners(directory).map_err(|error| error.under("listeners"))?;
        config.check_totals().map_err(|error| error.under("pools"))?;
        finish_error_pages(&mut config.error_pages, FileStore::Disk(directory), loader)?;
        let bodies = config.error_pages.values().flat_map(|page| &page.body);
        let group =
            bodies.flat_map(|body| body.variables()).find(|v| matches!(v, Variable::Group(_)));
        if let Some(Variable::Group(name)) = group {
            return Err(
                ConfigError::new(Variable::unknown_outside_route(name)).under("error_pages")
            );
        }
        let own = Fragment {
            routes: std::mem::take(&mut config.routes),
            pools: std::mem::take(&mut config.pools),
        };
        config.add(own, None, directory, loader)?;
        let token_file = config.admin.as_mut().and_then(|admin| admin.token_file.as_mut());
        let log = config.access_log.as_mut().and_then(|log| log.path.as_mut());
        let ServerConfig { state_file, buffers, .. } = &mut config.server;
        for path in
            token_file.into_iter().chain(log).chain(state_file).chain([&mut buffers.directory])
        {
            *path = directory.join(&*path);
        }
        if let Some(store) = &mut config.server.store {
            store.finish(directory).map_err(|error| error.under("store").under("server"))?;
        }
        if let Some(tracing) = &mut config.tracing {
            tracing.finish(directory).map_err(|error| error.under("tracing"))?;
        }
        config.finish_certificates(directory)?;
        Ok(config)
    }

    fn finish_certificates(&mut self, directory: &Path) -> Result<(), ConfigError> {
        self.server.read_ticket_secret(directory).map_err(|error| error.under("server"))?;
        let has_names = !self.acme_names().is_empty();
        match &mut self.acme {
            Some(acme) => acme.finish(directory, self.server.state_file.as_deref()),
            None if has_names => Err(ConfigError::new(
                "a listener has `tls.acme`, so add `acme: {agree_to_terms: true}`",
            )),
            None => Ok(()),
        }
        .map_err(|error| error.under("acme"))?;
        if self.metrics.tls.is_some() && self.metrics.address.is_none() {
            return Err(ConfigError::new("needs `metrics.address`").under("tls").under("metrics"));
        }
        let admin = self.admin.as_mut().and_then(|admin| admin.tls.as_mut());
        for (key, tls) in [("admin", admin), ("metrics", self.metrics.tls.as_mut())] {
            match tls {
                Some(tls) if !tls.passthrough.is_empty() => {
                    Err(ConfigError::new("is only for `listeners`").under("passthrough"))
                }
                Some(tls) if tls.strict_sni => {
                    Err(ConfigError::new("is only for `listeners`").under("strict_sni"))
                }
                Some(tls) if tls.acme.is_empty() => tls.load(FileStore::Disk(directory)),
                Some(_) => {
                    Err(ConfigError::new("is only for `listeners`; use `certificates` here")
                        .under("acme"))
                }
                None => Ok(()),
            }
            .map_err(|error| error.under("tls").under(key))?;
        }
        Ok(())
    }

    /// A line for each certificate file that is not valid at `now`, or soon will not be, and for each expired `crl`.
    pub fn certificate_warnings(&self, now: i64) -> Vec<String> {
        let listeners = self.listeners.iter().flat_map(|listener| &listener.tls);
        let admin = self.admin.iter().flat_map(|admin| &admin.tls);
        let all = listeners.chain(admin).chain(&self.metrics.tls);
        let lists = all.clone().flat_map(|tls| &tls.revocations).filter_map(|(file, lists)| {
            Some(format!("{}: {}", file.path.display(), lists.expiry_warning(now)?))
        });
        all.flat_map(|tls| tls.certificates.iter().zip(&tls.loaded))
            .filter_map(|(files, loaded)| {
                Some(format!("{}: {}", files.cert.display(), loaded.validity_warning(now)?))
            })
            .chain(lists)
            .collect()
    }

    /// Of all the listeners.
    pub fn acme_names(&self) -> BTreeSet<&HostName> {
        self.listeners.iter().flat_map(|listener| &listener.tls).flat_map(|tls| &tls.acme).collect()
    }

    fn add(
        &mut self,
        Fragment { routes, pools }: Fragment,
        file: Option<&Arc<Path>>,
        directory: &Path,
        loader: &mut Loader,
    ) -> Result<(), ConfigError> {
        for (name, pool) in pools {
            let mut pool = Arc::unwrap_or_clone(pool);
            let checked = match self.pools.contains_key(&name) {
                true => Err(ConfigError::new("is defined in an earlier file too; keep one")),
                false => self.finish_pool(&name, &mut pool, FileStore::Disk(directory)),
            };
            checked.map_err(|error| error.under(&name).under("pools"))?;
            self.pools.insert(name, Arc::new(pool));
        }
        for (index, route) in routes.into_iter().enumerate() {
            let mut route = Arc::unwrap_or_clone(route);
            route.position = Some((file.cloned(), index));
            route
                .finish(FileStore::Disk(directory), loader)
                .map_err(|error| error.at_index(index).under("routes"))?;
            route.add_for_each_host(&mut self.routes);
        }
        Ok(())
    }

    fn finish_pool(
        &self,
        name: &str,
        pool: &mut PoolConfig,
        store: FileStore<'_>,
    ) -> Result<(), ConfigError> {
        (pool.inherited.zone, pool.inherited.dns_servers) =
            (self.server.zone, self.server.dns_servers.clone());
        pool.finish(name, store)
    }

    pub fn read_admin_token(&self) -> Result<Option<Token>, ConfigError> {
        let file = self.admin.as_ref().and_then(|admin| admin.token_file.as_deref());
        file.map(Token::read)
            .transpose()
            .map_err(|error| ConfigError::new(error).under("token_file").under("admin"))
    }

    /// Each with its place in the file.
    pub fn listeners_by_address(&self) -> Vec<(usize, &ListenerConfig)> {
        let mut listeners: Vec<_> = self.listeners.iter().enumerate().collect();
        listeners.sort_by_key(|(_, listener)| listener.address);
        listeners
    }

    fn finish_listeners(&mut self, directory: &Path) -> Result<(), ConfigError> {
        self.number_listeners();
        for (index, listener) in self.listeners.iter_mut().enumerate() {
            finish_listener(listener, &self.server, FileStore::Disk(directory))
                .map_err(|error| error.at_index(index))?;
        }
        Ok(())
    }

    fn number_listeners(&mut self) {
        let mut seen = Vec::new();
        for listener in &mut self.listeners {
            listener.ordinal = seen.iter().filter(|&&earlier| earlier == listener.address).count();
            seen.push(listener.address);
        }
    }

    fn check_listeners(&self) -> Result<(), ConfigError> {
        if self.listeners.len() > MAX_LISTENERS {
            return Err(wrong_number_of_listeners());
        }
        let mut taken: Vec<SocketAddr> = Vec::new();
        let mut take = |address: SocketAddr| {
            if let Some(other) = taken.iter().find(|&&other| overlap(address, other)) {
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

    fn check_totals(&self) -> Result<(), ConfigError> {
        if self.pools.values().map(|pool| pool.backends.len()).sum::<usize>() > MAX_BACKENDS {
            return Err(backends::too_many_backends());
        }
        let sources: usize = self.pools.values().map(|pool| pool.discovery.len()).sum();
        if self.pools.len() > MAX_POOLS || sources > MAX_SOURCES {
            let message =
                format!("exceeds the limit of {MAX_POOLS} pools or {MAX_SOURCES} sources");
            return Err(ConfigError::new(message));
        }
        Ok(())
    }

    fn check_routes(&self) -> Result<(), (&RouteConfig, ConfigError)> {
        let mut seen = HashMap::new();
        for route in self.routes.iter().map(Arc::as_ref) {
            self.check_names(route).map_err(|error| (route, error))?;
            let key = (&route.host, &route.path, route.action.is_only_for_plain());
            if let Some(first) = route.is_plain().then(|| seen.insert(key, route)).flatten() {
                let first = first.position();
                let message = format!(
                    "{route} is already matched by {first}; give one another `host` or `path`"
                );
                return Err((route, ConfigError::new(message)));
            }
        }
        limits::check_groups(&self.routes)?;
        crate::route::rollback::check_shared_names(&self.routes)
    }

    fn check_pool_name(&self, pool: &str) -> Result<(), ConfigError> {
        if self.pools.contains_key(pool) {
            return Ok(());
        }
        let names: Vec<&str> = self.pools.keys().map(String::as_str).collect();
        Err(match pool.contains(':') {
            true => ConfigError::new(
                "expected the name of one of `pools`; addresses go in that pool's `backends`",
            ),
            false => advice::unknown("pool", pool, &names),
        })
    }

    fn check_names(&self, route: &RouteConfig) -> Result<(), ConfigError> {
        for (key, pool) in route.pools() {
            self.check_pool_name(pool).map_err(|error| error.under(key))?;
        }
        route.check_store(self.server.store.is_some())?;
        let named = |serves_http| {
            let listeners = self.listeners.iter();
            listeners.filter(move |own| own.serves_http() == serves_http).flat_map(|own| &own.name)
        };
        let known = || named(true);
        match route.listeners.iter().flatten().find(|&name| known().all(|own| own != name)) {
            Some(name) if named(false).any(|own| own == name) => {
                let message = format!("`{}` serves no HTTP, so no route applies there", name.0);
                Err(ConfigError::new(message).under("listeners"))
            }
            Some(name) => {
                let names: Vec<&str> = known().map(|name| &*name.0).collect();
                Err(advice::unknown("listener", &name.0, &names).under("listeners"))
            }
            None => Ok(()),
        }
    }
}

fn finish_listener(
    listener: &mut ListenerConfig,
    server: &ServerConfig,
    store: FileStore<'_>,
) -> Result<(), ConfigError> {
    listener.check_protocol_keys()?;
    let trusts_nobody = listener.trusted_proxies(server).is_empty();
    match &mut listener.tls {
        _ if listener.proxy_protocol && trusts_nobody => {
            Err(ConfigError::new("needs server.trusted_proxies or its own, to say who may send it")
                .under("proxy_protocol"))
        }
        Some(_) if listener.h2c => {
            Err(ConfigError::new("leave it out: TLS always offers HTTP/2").under("h2c"))
        }
        Some(tls) => tls.load(store).map_err(|error| error.under("tls")),
        None => Ok(()),
    }
}

/// Whether only one of the two addresses could be bound.
fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    one.port() != 0 && one.port() == other.port() && ips_overlap(one.ip(), other.ip())
}

/// Whether a port could be bound on only one of the two IP addresses.
pub fn ips_overlap(one: IpAddr, other: IpAddr) -> bool {
    let either_is_any = one.is_unspecified() || other.is_unspecified();
    one == other || (either_is_any && one.is_ipv4() == other.is_ipv4())
}

fn wrong_number_of_listeners() -> ConfigError {
    ConfigError::new(format!("needs 1 to {MAX_LISTENERS} addresses")).under("listeners")
}

fn check_version(root: &document::Node) -> Result<(), ConfigError> {
    match root.field("version").map(|field| u32::deserialize(&field.node)).transpose()? {
        None | Some(VERSION) => Ok(()),
        Some(other) => {
            Err(ConfigError::new(format!("this build reads version {VERSION}, not {other}")))
        }
    }
}
