//! Puts a configuration in force: whole, or not at all.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use arc_swap::ArcSwap;
use futures::FutureExt;
use futures::future::join_all;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::running_pool::{RunningPool, first_checks};
use crate::admin::{Admin, ReloadRequest};
use crate::config::Config;
use crate::discovery::Source;
use crate::proxy::{Router, Routes, Target};

/// How long a reload waits for new sources, and then for new backends' first checks.
const SOURCE_PATIENCE: Duration = Duration::from_secs(5);
const CHECK_PATIENCE: Duration = Duration::from_secs(2);

type RunningPools = BTreeMap<String, RunningPool>;

/// The configuration in force, and what runs because of it.
pub struct Deployment {
    path: PathBuf,
    config: Arc<ArcSwap<Config>>,
    pools: RunningPools,
    admin: Arc<Admin>,
    router: Arc<Router>,
}

impl Deployment {
    pub fn start(path: &Path, config: Config, admin: Arc<Admin>, router: Arc<Router>) -> Self {
        let config = Arc::new(ArcSwap::from_pointee(config));
        let mut deployment =
            Self { path: path.into(), config, pools: BTreeMap::new(), admin, router };
        let config = deployment.config.load_full();
        let pools = deployment.prepare(&config);
        pools.values().for_each(RunningPool::apply);
        deployment.commit(config, pools);
        deployment
    }

    pub fn config(&self) -> Arc<ArcSwap<Config>> {
        self.config.clone()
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
            let _ = request.send(result);
        }
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        let path = self.path.clone();
        let config = Arc::new(tokio::task::spawn_blocking(move || Config::load(&path)).await??);
        let old = self.config.load_full();
        check_reloadable(&old, &config)?;
        let token = config.read_admin_token()?;

        let pools = self.prepare(&config);
        let added = pools.iter().flat_map(|(name, pool)| pool.sources_beyond(self.pools.get(name)));
        let tried = join_all(added.map(Source::tried).collect::<Vec<_>>());
        let _ = timeout(SOURCE_PATIENCE, tried).await;
        self.check_nothing_is_lost(&old, &config, &pools)?;

        // Nothing fails from here on. The old routes serve from the pools as they were, while the
        // pools change behind them; then the new routes take over in one step.
        let changed: Vec<&RunningPool> = (pools.iter())
            .filter(|&(name, pool)| {
                let before = self.pools.get(name);
                before.is_none_or(|before| before.config != pool.config)
                    || pool.sources_beyond(before).next().is_some()
            })
            .map(|(_, pool)| pool)
            .collect();
        let is_changing = |name: &str| changed.iter().any(|changed| changed.pool.name == name);
        self.router.store(routes(&old, &self.pools, is_changing));
        for running in &changed {
            running.pool.open();
            running.apply();
        }
        join_all(changed.iter().map(|running| running.pool.settled())).await;
        let checked = join_all(changed.iter().map(|running| first_checks(&running.pool)));
        let _ = timeout(CHECK_PATIENCE, checked).await;
        changed.iter().for_each(|running| running.pool.mark_warm());

        self.admin.token.store(token.map(Arc::new));
        self.commit(config, pools);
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

    fn commit(&mut self, config: Arc<Config>, pools: RunningPools) {
        self.router.store(routes(&config, &pools, |_| false));
        let by_name = pools.iter().map(|(name, running)| (name.clone(), running.pool.clone()));
        self.admin.pools.store(Arc::new(by_name.collect()));
        *self.admin.telemetry.per_backend.lock() = config.metrics.per_backend;
        self.config.store(config);
        self.pools = pools;
    }

    /// A file can be valid and still name a path, service or host that does not exist.
    fn check_nothing_is_lost(
        &self,
        old: &Config,
        new: &Config,
        pools: &RunningPools,
    ) -> anyhow::Result<()> {
        for (name, pool) in pools {
            let Some(before) = self.pools.get(name) else { continue };
            let lists_any = |source: &Source| !source.listing.backends().is_empty();
            if before.sources_beyond(Some(pool)).any(lists_any) {
                for source in pool.sources_beyond(Some(before)).filter(|source| !lists_any(source))
                {
                    if let Some(trouble) = trouble(source) {
                        bail!("pools.{name}: a source that works would give way to {trouble}");
                    }
                }
            }
        }
        let served: HashMap<_, _> =
            old.routes.iter().map(|r| ((&r.host, &r.path), &r.pool)).collect();
        for route in &new.routes {
            let before = served.get(&(&route.host, &route.path)).map(|&name| &self.pools[name]);
            let pool = &pools[&route.pool];
            if before.is_some_and(RunningPool::has_backends) && !pool.has_backends() {
                let why = pool.sources.iter().find_map(|source| trouble(source));
                let why = why.unwrap_or_else(|| "its sources list none".into());
                bail!(
                    "route {route} has backends, and pool {} would give it none: {why}",
                    route.pool
                );
            }
        }
        Ok(())
    }
}

fn trouble(source: &Source) -> Option<String> {
    let silent = || (!source.has_tried()).then(|| format!("no answer within {SOURCE_PATIENCE:?}"));
    source.listing.error().or_else(silent).map(|error| format!("{} ({error})", source.label))
}

fn routes(
    config: &Config,
    pools: &RunningPools,
    is_pinned: impl Fn(&str) -> bool,
) -> Arc<Routes<Arc<Target>>> {
    let targets: HashMap<&String, Arc<Target>> = (pools.iter())
        .map(|(name, RunningPool { pool, .. })| {
            let pinned = is_pinned(name).then(|| pool.snapshot.load_full());
            (name, Arc::new(Target { pool: pool.clone(), pinned }))
        })
        .collect();
    let mut routes = Routes::default();
    config.routes.iter().for_each(|route| routes.insert(route, targets[&route.pool].clone()));
    Arc::new(routes)
}

fn check_reloadable(old: &Config, new: &Config) -> anyhow::Result<()> {
    let listeners = |config: &Config| {
        let mut addresses: Vec<_> =
            config.listeners.iter().map(|listener| listener.address).collect();
        addresses.sort_unstable();
        addresses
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
    ensure!(changed.is_empty(), "{}: a change here needs a restart", changed.join(", "));
    Ok(())
}
