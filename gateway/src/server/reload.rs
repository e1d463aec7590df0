//! A reload checks everything first, then updates each changed pool, then swaps in the new
//! generation.
//!
//! This folder also holds the pools' tasks, which a reload starts and stops, and the socket on
//! which `evenkeel reload` asks. Of the rest of `server`, it may use `listen`.

mod checks;
mod pool_tasks;
pub mod running_pool;
pub mod socket;
mod supplied;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use evenkeel_config::{Config, ConfigError, ListenerTls, PoolConfig, Token};
use evenkeel_policy::{AccessLog, Policy, Router, Tracer};
use evenkeel_pool::{Change, InitialHealth};
use futures::FutureExt;
use futures::future::join_all;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout};

use super::listen::open_listeners::OpenListeners;
use super::reload::running_pool::{RunningPool, RunningPools};
use crate::admin::ReloadRequest;
use crate::config_source::ConfigSource;
use crate::discovery::{SharedSlices, Source};
use crate::downstream::{ListenerSettings, Tls};
use crate::generation::Generation;
use crate::jwks::{KeyHandover, KeyReaders};
use crate::shared_state::SharedState;
use crate::store::Store;
use crate::telemetry::{AccessLogFile, SpanExporter};

/// How long a reload waits for the first checks of new backends.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the access log may take to open.
const LOG_OPEN_TIMEOUT: Duration = Duration::from_secs(5);

/// Builds and publishes each [`Generation`], and owns the tasks of the pools in force.
pub struct Reloader {
    pools: RunningPools,
    pub key_readers: KeyReaders,
    /// The watch that Kubernetes sources read, if they share one.
    slices: Option<Arc<SharedSlices>>,
    shared: Arc<SharedState>,
}

impl Reloader {
    /// Publishes the first generation. Its pools are still waiting for discovery and health checks.
    pub async fn start(
        config: Arc<Config>,
        admin_token: Option<Token>,
        slices: Option<Arc<SharedSlices>>,
        shared: Arc<SharedState>,
    ) -> anyhow::Result<Self> {
        let mut reloader =
            Self { pools: RunningPools::new(), key_readers: KeyReaders::default(), slices, shared };
        let pools = reloader.prepare_pools(&config);
        let generation = reloader.build_generation(config, admin_token, &pools).await?;
        pools.values().for_each(|pool| pool.apply(InitialHealth::new()));
        reloader.key_readers = KeyReaders::start(&generation.policy.router);
        reloader.publish(generation, pools).await;
        Ok(reloader)
    }

    /// Returns a future that ends once every pool has had its first discovery and health checks.
    pub fn warm_up(&self) -> impl Future<Output = ()> + use<> {
        join_all(self.pools.values().map(|pool| pool.warm_up())).map(drop)
    }

    /// Serves requests to reload, one at a time, and answers each with its result.
    pub async fn serve_reloads(
        mut self,
        source: ConfigSource,
        mut requests: mpsc::Receiver<ReloadRequest>,
        listeners: Arc<OpenListeners>,
    ) {
        while let Some(request) = requests.recv().await {
            let result = self.reload(source.clone(), &listeners).await;
            self.record(&result);
            let _ = request.send(result.map(drop).map_err(|error| format!("{error:#}")));
        }
    }

    /// Tells the log, the metrics and the journal what a reload has changed, or why it was refused.
    fn record(&self, result: &anyhow::Result<String>) {
        let shared = &self.shared;
        shared.metrics.record_reload(result.is_ok());
        *shared.reload_refusal.lock() = match result {
            Ok(changes) => {
                tracing::info!(hash = shared.generation().config_hash(), "reloaded: {changes}");
                shared.journal.note(Change::Reloaded, changes, Instant::now());
                None
            }
            Err(error) => {
                tracing::error!("reload refused, and nothing has changed: {error:#}");
                // Anyone may read the journal, and an error in the file may quote the file.
                let in_file = error.downcast_ref().map(ConfigError::without_secrets);
                let reason = in_file.unwrap_or_else(|| format!("{error:#}"));
                shared.journal.note(Change::ReloadRefused, &reason, Instant::now());
                Some(reason)
            }
        };
    }

    /// Reads the file again and puts it in force, and returns a summary of what has changed. After an error,
    /// all that serves is as it was.
    async fn reload(
        &mut self,
        source: ConfigSource,
        listeners: &OpenListeners,
    ) -> anyhow::Result<String> {
        let old = self.shared.generation().config.clone();
        let config = Arc::new(spawn_blocking(move || source.load()).await??);
        checks::check_reloadable(&old, &config)?;
        let admin_token = config.read_admin_token()?;

        let pools = self.prepare_pools(&config);
        self.wait_for_new_sources(&pools).await;
        checks::check_sources(&self.pools, &pools)?;
        let changed = self.probe_changed_pools(&pools).await;
        let in_force = self.shared.generation().clone();
        checks::check_routes(&in_force, &config, &self.pools, &pools, &changed)?;
        let generation = self.build_generation(config, admin_token, &pools).await?;
        let key_readers = KeyReaders::start(&generation.policy.router);
        let keys = KeyHandover::of(&self.shared.generation().policy.router);
        keys.pass_to(&generation.policy.router, &key_readers).await?;
        let (before, after) = (old.clone(), generation.config.clone());
        let changes = spawn_blocking(move || {
            // The reload's result names the hash, whose first computation may be slow.
            after.effective.hash();
            after.changes_since(&before)
        });
        let changes = changes.await?;
        let sockets = listeners.bind_new(&generation.config)?;

        // Nothing that serves has changed so far, and nothing fails from here on.
        self.pin_repurposed_pools(&old, &generation.config, &pools, changed.keys());
        // Pools come first, so that no new route leads to a pool that lacks its backends.
        apply_changes(&pools, changed).await;
        let moved_splits = self.shared.split_overrides();
        generation.access_log.iter().for_each(|log| log.reopen());
        self.publish(generation, pools).await;
        self.key_readers = key_readers;
        listeners.apply(sockets, &self.shared.generation().listeners);
        self.shared.record_lapsed_splits(moved_splits).await;
        Ok(changes)
    }

    /// Starts the pools and sources that are new in `config`. The other pools and sources carry on,
    /// with all their state.
    fn prepare_pools(&self, config: &Config) -> RunningPools {
        let (overrides, slices) = (&self.shared.overrides, self.slices.as_deref());
        let prepare = |(name, config): (&String, &Arc<PoolConfig>)| {
            let pool = match self.pools.get(name) {
                Some(kept) if Arc::ptr_eq(&kept.config, config) => kept.clone(),
                previous => {
                    let previous = previous.map(Arc::as_ref);
                    Arc::new(RunningPool::prepare(name, config, previous, overrides, slices))
                }
            };
            (name.clone(), pool)
        };
        config.pools.iter().map(prepare).collect()
    }

    /// The pool of this name that is in force.
    fn running(&self, name: &str) -> Option<&RunningPool> {
        self.pools.get(name).map(Arc::as_ref)
    }

    /// Those of `pools` that are new, or have other settings or sources than they have in force.
    fn changed_pools<'a>(
        &'a self,
        pools: &'a RunningPools,
    ) -> impl Iterator<Item = (&'a String, &'a Arc<RunningPool>)> {
        pools.iter().filter(|&(name, pool)| {
            self.pools.get(name).is_none_or(|before| {
                !Arc::ptr_eq(before, pool)
                    && (before.config != pool.config || !before.has_same_sources(pool))
            })
        })
    }

    /// Waits until each new source has answered or failed, or until the time for that is up.
    async fn wait_for_new_sources(&self, pools: &RunningPools) {
        let added = pools.iter().flat_map(|(name, pool)| pool.sources_not_in(self.running(name)));
        let tried = join_all(added.map(Source::tried).collect::<Vec<_>>());
        let _ = timeout(checks::SOURCE_TIMEOUT, tried).await;
    }

    /// Returns the name of each pool that is new or changed, with the health of the backends that
    /// would join that pool.
    async fn probe_changed_pools(&self, pools: &RunningPools) -> BTreeMap<String, InitialHealth> {
        let probes = self.changed_pools(pools).map(|(name, pool)| {
            pool.check_new_backends(FIRST_CHECK_TIMEOUT).map(|health| (name.clone(), health))
        });
        join_all(probes.collect::<Vec<_>>()).await.into_iter().collect()
    }

    /// Builds the next generation without publishing it. Parts that have not changed, such as the
    /// access log, are shared with the generation in force.
    async fn build_generation(
        &self,
        config: Arc<Config>,
        admin_token: Option<Token>,
        pools: &RunningPools,
    ) -> anyhow::Result<Generation> {
        let previous = self.shared.generation().clone();
        let pool_refs =
            pools.iter().map(|(name, pool)| (name.as_str(), pool.pool_ref.clone())).collect();
        let listeners = ListenerSettings::all(
            &config,
            &previous.listeners,
            &self.shared.acme,
            &self.shared.ticket_file,
            &pool_refs,
        )?;
        // These two never use the ticket secret, since whoever has it can forge a client's session.
        let for_http1 = |tls: Option<&ListenerTls>, before: &Option<Tls>| {
            tls.map(|tls| Tls::new(tls, &[b"http/1.1"], before.as_ref(), &self.shared.acme, None))
                .transpose()
        };
        let admin_tls = for_http1(
            config.admin.as_ref().and_then(|admin| admin.tls.as_ref()),
            &previous.admin_tls,
        )?;
        let metrics_tls = for_http1(config.metrics.tls.as_ref(), &previous.metrics_tls)?;
        let access_log = self.open_log(&config, &previous).await?;
        let store = open_store(&config, &previous).await?;
        let mut policy = Policy {
            router: Router::new(config.clone(), &pool_refs, Some(&previous.policy.router)),
            counters: self.shared.counters.clone(),
            access_log: access_log.clone().map(|log| log as Arc<dyn AccessLog>),
            tracer: self.tracer(&config, &previous),
        };
        policy.router.challenges =
            config.acme.as_ref().map(|_| self.shared.acme.challenges.http.clone());
        let pools = pools.iter().map(|(name, running)| (name.clone(), running.pool.clone()));
        Ok(Generation {
            config,
            loaded_at: chrono::Utc::now(),
            policy,
            pools: pools.collect(),
            listeners,
            admin_tls,
            metrics_tls,
            access_log,
            admin_token,
            store,
        })
    }

    /// Returns the tracer that `config` asks for. The tracer in use is kept if its settings are the
    /// same.
    fn tracer(&self, config: &Config, previous: &Generation) -> Option<Arc<Tracer>> {
        let wanted = config.tracing.as_ref()?;
        let kept =
            previous.policy.tracer.clone().filter(|_| previous.config.tracing == config.tracing);
        let start = || SpanExporter::start(wanted.clone(), self.shared.metrics.clone());
        kept.or_else(|| Some(Arc::new(Tracer::new(wanted.clone(), Arc::new(start())))))
    }

    /// Opens the access log that `config` asks for. The log in use is kept if its settings are the
    /// same.
    async fn open_log(
        &self,
        config: &Config,
        previous: &Generation,
    ) -> anyhow::Result<Option<Arc<AccessLogFile>>> {
        let Some(wanted) = config.access_log.clone() else { return Ok(None) };
        if let Some(log) = previous.access_log.clone().filter(|log| *log.config() == wanted) {
            return Ok(Some(log));
        }
        let dropped = self.shared.metrics.dropped_log_lines.clone();
        let opening = spawn_blocking(|| AccessLogFile::open(wanted, dropped));
        let opened = timeout(LOG_OPEN_TIMEOUT, opening).await;
        Ok(Some(Arc::new(opened.context("access_log.path: opening it hangs")???)))
    }

    /// Pins the old routes of each repurposed pool to its present backends. A pool that loses a
    /// route and gets other sources may be turning into another service, so requests that took the
    /// old routes must not reach the new backends, not even in a retry.
    fn pin_repurposed_pools<'a>(
        &self,
        old: &Config,
        new: &Config,
        pools: &RunningPools,
        mut changed: impl Iterator<Item = &'a String>,
    ) {
        let has_other_sources = |name: &str| {
            self.pools
                .get(name)
                .zip(pools.get(name))
                .is_some_and(|(before, pool)| !pool.has_same_sources(before))
        };
        if !changed.any(|name| has_other_sources(name)) {
            return;
        }
        fn links(config: &Config) -> impl Iterator<Item = (String, &str)> {
            let of_routes = config
                .routes
                .iter()
                .flat_map(|route| route.pools().map(|(_, pool)| (route.identity().into(), pool)));
            of_routes.chain(config.listeners.iter().flat_map(checks::tcp_links))
        }
        let kept: HashSet<_> = links(new).collect();
        for (_, name) in links(old).filter(|link| !kept.contains(link)) {
            if has_other_sources(name) {
                self.pools[name].pool_ref.pin();
            }
        }
    }

    /// Puts `generation` in force, and returns the pools of the old one. Dropping those stops the sources
    /// and pools that only the old generation had. Requests in flight keep the parts of it that they hold.
    async fn publish(&mut self, generation: Generation, pools: RunningPools) -> RunningPools {
        self.shared.acme.follow(&generation.config).await;
        self.shared.ticket_file.follow(&generation.config.server).await;
        self.shared.publish(generation);
        std::mem::replace(&mut self.pools, pools)
    }
}

/// Returns the store that `config` asks for. The store in use is kept if its settings are the same.
async fn open_store(config: &Config, previous: &Generation) -> anyhow::Result<Option<Arc<Store>>> {
    let Some(wanted) = &config.server.store else { return Ok(None) };
    Ok(Some(match previous.store.clone().filter(|store| store.config == *wanted) {
        Some(kept) => kept,
        None => Arc::new(Store::start(wanted).await?),
    }))
}

/// Gives each changed pool its new settings and sources, and returns once each has published a
/// snapshot with them.
async fn apply_changes(pools: &RunningPools, changed: BTreeMap<String, InitialHealth>) {
    let applied = changed.into_iter().map(|(name, initial_health)| {
        let running = &pools[&name];
        running.pool.mark_serving();
        running.apply(initial_health);
        running.pool.settled().map(|()| running.pool.mark_initialized())
    });
    join_all(applied.collect::<Vec<_>>()).await;
}
