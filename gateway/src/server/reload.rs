//! Puts a configuration in force: whole, or not at all.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use arc_swap::ArcSwap;
use futures::FutureExt;
use futures::future::join_all;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::running_pool::RunningPool;
use super::service::AllListenerSettings;
use crate::admin::{Admin, ReloadRequest};
use crate::config::{Config, ConfigError};
use crate::discovery::Source;
use crate::downstream::ListenerSettings;
use crate::policy::Router;
use crate::pool::{Change, Health, InitialHealth, Member};
use crate::telemetry::AccessLog;

/// How long a reload waits for new sources, and then for new backends' first checks.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the access log may take to open.
const LOG_OPEN_TIMEOUT: Duration = Duration::from_secs(5);

type RunningPools = BTreeMap<String, RunningPool>;

/// A long list of backends takes far more memory to parse than to hold, and the allocator would keep
/// that for as long as the thread stays quiet.
pub fn load_config(path: &Path) -> Result<Config, ConfigError> {
    let config = Config::load(path);
    mimalloc::collect(true);
    config
}

/// The configuration in force, and what runs because of it.
pub struct Deployment {
    path: PathBuf,
    pools: RunningPools,
    admin: Arc<Admin>,
    pub router: Arc<ArcSwap<Router>>,
    pub listener_settings: Arc<AllListenerSettings>,
}

impl Deployment {
    pub async fn start(
        path: &Path,
        config: Arc<Config>,
        admin: Arc<Admin>,
    ) -> anyhow::Result<Self> {
        let router =
            Arc::new(ArcSwap::from_pointee(Router::new(config.clone(), &HashMap::new(), None)));
        let mut deployment = Self {
            path: path.into(),
            pools: BTreeMap::new(),
            admin,
            router,
            listener_settings: Arc::default(),
        };
        let (listener_settings, log) =
            (ListenerSettings::all(&config)?, deployment.open_log(&config).await?);
        let pools = deployment.prepare(&config);
        pools.values().for_each(|pool| pool.apply(InitialHealth::new()));
        deployment.commit(config, pools, listener_settings, log);
        Ok(deployment)
    }

    /// The log in use, if `config` asks for the same.
    async fn open_log(&self, config: &Config) -> anyhow::Result<Option<Arc<AccessLog>>> {
        let Some(wanted) = config.access_log.clone() else { return Ok(None) };
        if let Some(log) =
            self.admin.telemetry.access_log.load_full().filter(|log| *log.config() == wanted)
        {
            return Ok(Some(log));
        }
        let dropped = self.admin.telemetry.dropped_log_lines.clone();
        let opening = timeout(
            LOG_OPEN_TIMEOUT,
            tokio::task::spawn_blocking(|| AccessLog::open(wanted, dropped)),
        );
        Ok(Some(Arc::new(opening.await.context("access_log.path: opening it hangs")???)))
    }

    pub fn warm_up(&self) -> impl Future<Output = ()> + use<> {
        join_all(self.pools.values().map(RunningPool::warm_up)).map(drop)
    }

    /// Reloads one at a time, for ever.
    pub async fn serve_reloads(mut self, mut requests: mpsc::Receiver<ReloadRequest>) {
        while let Some(request) = requests.recv().await {
            let result = self.reload().await.map_err(|error| format!("{error:#}"));
            self.admin.telemetry.record_reload(result.is_ok());
            match &result {
                Ok(()) => tracing::info!("reloaded"),
                Err(error) => tracing::error!("reload refused, and nothing has changed: {error}"),
            }
            // Anyone may read the journal, and a refusal may quote the file.
            let (change, detail) = match result {
                Ok(()) => (Change::Reloaded, ""),
                Err(_) => (Change::ReloadRefused, "nothing has changed; the log has the reason"),
            };
            self.admin.journal.note(change, detail, Instant::now());
            let _ = request.send(result);
        }
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        let path = self.path.clone();
        let config = Arc::new(tokio::task::spawn_blocking(move || load_config(&path)).await??);
        let old = self.router.load().config.clone();
        check_reloadable(&old, &config)?;
        let token = config.read_admin_token()?;

        let pools = self.prepare(&config);
        let added = pools.iter().flat_map(|(name, pool)| pool.sources_beyond(self.pools.get(name)));
        let tried = join_all(added.map(Source::tried).collect::<Vec<_>>());
        let _ = timeout(SOURCE_TIMEOUT, tried).await;
        self.check_sources(&pools)?;

        let changed = pools.iter().filter(|&(name, pool)| {
            let before = self.pools.get(name);
            before.is_none_or(|before| {
                before.config != pool.config || !Arc::ptr_eq(&before.upstream, &pool.upstream)
            })
        });
        let examined = changed.map(|(name, pool)| {
            pool.check_new_backends(FIRST_CHECK_TIMEOUT).map(|v| (name.clone(), v))
        });
        let changed: BTreeMap<String, InitialHealth> =
            join_all(examined.collect::<Vec<_>>()).await.into_iter().collect();
        self.check_routes(&old, &config, &pools, &changed)?;

        let (listener_settings, log) =
            (ListenerSettings::all(&config)?, self.open_log(&config).await?);

        // Nothing fails from here on. A pool that loses a route and gets other sources may be turning
        // into another service, so requests on its old routes keep to its old backends.
        let kept: HashSet<_> = config.routes.iter().map(|r| (&r.host, &r.path, &r.pool)).collect();
        let moved = old.routes.iter().filter(|r| !kept.contains(&(&r.host, &r.path, &r.pool)));
        for name in moved.filter_map(|route| route.pool.as_ref()) {
            let before = &self.pools[name].upstream;
            if pools.get(name).is_some_and(|pool| !Arc::ptr_eq(&pool.upstream, before)) {
                before.pin();
            }
        }
        let applied = changed.into_iter().map(|(name, initial_health)| {
            let running = &pools[&name];
            running.pool.open();
            running.apply(initial_health);
            running.pool.settled().map(|()| running.pool.mark_warm())
        });
        join_all(applied.collect::<Vec<_>>()).await;
        self.admin.token.store(token.map(Arc::new));
        self.commit(config, pools, listener_settings, log);
        Ok(())
    }

    fn prepare(&self, config: &Config) -> RunningPools {
        let prepare = |(name, pool): (&String, _)| {
            let (servers, previous) = (&config.server.dns_servers, self.pools.get(name));
            (
                name.clone(),
                RunningPool::prepare(name, pool, servers, previous, &self.admin.overrides),
            )
        };
        config.pools.iter().map(prepare).collect()
    }

    fn commit(
        &mut self,
        config: Arc<Config>,
        pools: RunningPools,
        listener_settings: Vec<Arc<ListenerSettings>>,
        log: Option<Arc<AccessLog>>,
    ) {
        let upstreams = pools.iter().map(|(name, pool)| (name.as_str(), pool.upstream.clone()));
        let router = Router::new(config.clone(), &upstreams.collect(), Some(&self.router.load()));
        self.router.store(Arc::new(router));
        self.listener_settings.store(Arc::new(listener_settings));
        let by_name = pools.iter().map(|(name, running)| (name.clone(), running.pool.clone()));
        self.admin.pools.store(Arc::new(by_name.collect()));
        log.iter().for_each(|log| log.reopen());
        self.admin.telemetry.access_log.store(log);
        self.admin.telemetry.config.store(Some(config));
        self.pools = pools;
    }

    /// A file can be valid and still name a path, service or host that does not exist.
    fn check_sources(&self, pools: &RunningPools) -> anyhow::Result<()> {
        for (name, pool) in pools {
            let Some(before) = self.pools.get(name) else { continue };
            let lists_any = |source: &Source| !source.state.backends().is_empty();
            if before.sources_beyond(Some(pool)).any(lists_any) {
                for source in pool.sources_beyond(Some(before)).filter(|source| !lists_any(source))
                {
                    if let Some(error) = source_error(source) {
                        bail!("pools.{name}: a source that works would give way to {error}");
                    }
                }
            }
        }
        Ok(())
    }

    /// A route that works must not be left with nothing to send to.
    fn check_routes(
        &self,
        old: &Config,
        new: &Config,
        pools: &RunningPools,
        changed: &BTreeMap<String, InitialHealth>,
    ) -> anyhow::Result<()> {
        let why_unusable = |(name, pool): (&String, &RunningPool)| {
            let mut why = pool.sources.iter().find_map(|source| source_error(source));
            for address in pool.addresses() {
                let Health::Unhealthy { cause, .. } = changed.get(name)?.get(&address)? else {
                    return None;
                };
                why =
                    Some(format!("all fail their first health check, as {address} does: {cause}"));
            }
            Some((name.clone(), why.unwrap_or_else(|| "its sources list none".into())))
        };
        let unusable: HashMap<String, String> = pools.iter().filter_map(why_unusable).collect();
        let served: HashMap<_, _> = old
            .routes
            .iter()
            .filter_map(|r| Some(((&r.host, &r.path), r.pool.as_ref()?)))
            .collect();
        for route in &new.routes {
            if let Some((pool, why)) =
                route.pool.as_ref().and_then(|pool| unusable.get_key_value(pool))
                && let Some(&before) = served.get(&(&route.host, &route.path))
                && self.pools[before].pool.snapshot.load().members.iter().any(Member::is_up)
            {
                bail!("route {route} has backends, and pool {pool} would give it none: {why}");
            }
        }
        Ok(())
    }
}

fn source_error(source: &Source) -> Option<String> {
    let silent = || (!source.has_tried()).then(|| format!("no answer within {SOURCE_TIMEOUT:?}"));
    source.state.error().or_else(silent).map(|error| format!("{} ({error})", source.state.label))
}

fn check_reloadable(old: &Config, new: &Config) -> anyhow::Result<()> {
    let listeners = |config: &Config| {
        config.listeners_by_address().iter().map(|(_, l)| l.address).collect::<Vec<_>>()
    };
    let admin = |config: &Config| config.admin.as_ref().map(|admin| admin.address);
    let (before, after) = (&old.server, &new.server);
    let fixed = [
        ("listeners", listeners(old) == listeners(new)),
        ("admin.address", admin(old) == admin(new)),
        ("metrics.address", old.metrics.address == new.metrics.address),
        ("server.threads", before.threads == after.threads),
        ("server.state_file", before.state_file == after.state_file),
        (
            "server.max_idle_upstream_connections",
            before.max_idle_upstream_connections == after.max_idle_upstream_connections,
        ),
    ];
    let changed: Vec<_> =
        fixed.iter().filter(|(_, is_same)| !is_same).map(|(key, _)| *key).collect();
    ensure!(
        changed.is_empty(),
        "{}: a change here needs a restart or an upgrade",
        changed.join(", ")
    );
    Ok(())
}
