use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Address, PoolConfig};
use evenkeel_policy::PoolRef;
use evenkeel_pool::{InitialHealth, Overrides, Pool, SourceState};
use futures::FutureExt;

use super::pool_tasks::PoolTasks;
use crate::discovery::{Definition, Origin, SharedSlices, Source};
use crate::health;

/// How long a starting pool waits for a slow source before it treats joining backends as new.
const SLOW_SOURCE_TIMEOUT: Duration = Duration::from_secs(2);

pub type RunningPools = BTreeMap<String, Arc<RunningPool>>;

/// A pool under one configuration, with the tasks that feed it. Dropping this value stops the tasks
/// that the next configuration's `RunningPool` does not share.
pub struct RunningPool {
    pub pool: Arc<Pool>,
    /// The handle through which routes reach the pool. A reload keeps the handle if the sources
    /// stay the same.
    pub pool_ref: Arc<PoolRef>,
    pub config: Arc<PoolConfig>,
    pub sources: Vec<Arc<Source>>,
    tasks: PoolTasks,
}

impl RunningPool {
    /// Starts the tasks and sources that `previous` lacks. Nothing that serves changes until
    /// [`apply`](Self::apply).
    pub fn prepare(
        name: &str,
        config: &Arc<PoolConfig>,
        previous: Option<&Self>,
        overrides: &Arc<Overrides>,
        slices: Option<&SharedSlices>,
    ) -> Self {
        let (pool, mut tasks) = match previous {
            Some(previous) => (previous.pool.clone(), previous.tasks.clone()),
            None => PoolTasks::start(name, overrides.clone()),
        };
        tasks.start_missing(&pool, config);
        let running = previous.map_or(&[][..], |previous| &previous.sources);
        let own = (!config.backends.is_empty()).then(|| Origin::Backends(config.backends.clone()));
        let origins =
            own.into_iter().chain(config.discovery.iter().cloned().map(Origin::Discovery));
        let sources =
            origins.chain(config.overrides.clone().map(Origin::Overrides)).map(|origin| {
                let judges_health =
                    matches!(&origin, Origin::Discovery(source) if source.judges_health());
                let lists_failing = judges_health && config.prefer_zone.is_some();
                let definition = Definition {
                    origin,
                    dns_servers: config.inherited.dns_servers.clone(),
                    lists_failing,
                };
                let unchanged =
                    running.iter().find(|source| source.definition == definition).cloned();
                unchanged
                    .unwrap_or_else(|| Arc::new(Source::start(definition, &pool, running, slices)))
            });
        let sources: Vec<_> = sources.collect();
        let is_same = sources.iter().map(Arc::as_ptr).eq(running.iter().map(Arc::as_ptr));
        let kept = previous.filter(|_| is_same).map(|previous| previous.pool_ref.clone());
        let pool_ref = kept.unwrap_or_else(|| Arc::new(PoolRef::new(pool.clone())));
        Self { sources, pool, pool_ref, config: config.clone(), tasks }
    }

    /// Gives the pool these settings and sources, and wakes its reconciler.
    pub fn apply(&self, initial_health: InitialHealth) {
        let sources = self.sources.iter().map(|source| source.state.clone()).collect();
        self.pool.configure(self.config.clone(), sources, initial_health);
    }

    /// Whether both have the same sources. [`prepare`](Self::prepare) keeps the `PoolRef` in
    /// exactly that case.
    pub fn has_same_sources(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pool_ref, &other.pool_ref)
    }

    /// The sources of this pool that `other` does not have.
    pub fn sources_not_in(&self, other: Option<&Self>) -> impl Iterator<Item = &Source> {
        let others = other.map_or(&[][..], |other| &other.sources);
        let is_own = move |source: &&Arc<Source>| !others.iter().any(|o| Arc::ptr_eq(o, source));
        self.sources.iter().filter(is_own).map(|source| &**source)
    }

    /// The addresses that the pool's sources list at present. An address may come twice.
    pub fn addresses(&self) -> Vec<Address> {
        let listing = self.sources.iter().filter(|source| !source.state.has_overrides());
        let lists: Vec<_> = listing.map(|source| source.state.backends()).collect();
        lists.iter().flat_map(|list| list.iter().map(|&(address, _)| address)).collect()
    }

    /// The pool's list of overrides, if that list would drain every backend.
    pub fn overrides_that_drain_all(&self) -> Option<&SourceState> {
        let states = || self.sources.iter().map(|source| &source.state);
        let list = states().find(|state| state.has_overrides())?;
        list.would_drain_all(&list.backends(), states()).then_some(list)
    }

    /// The addresses of the backends that [`apply`](Self::apply) would add.
    pub fn newcomers(&self) -> Vec<Address> {
        let (mut newcomers, serving) = (self.addresses(), self.pool.snapshot.load());
        newcomers.retain(|&address| serving.member(address).is_none());
        newcomers
    }

    /// Runs one health check on each backend that [`apply`](Self::apply) would add.
    pub async fn check_new_backends(&self, time_limit: Duration) -> InitialHealth {
        health::check_once(self.newcomers(), &self.config, time_limit).await
    }

    /// Returns a future that ends once each source has answered or failed, and each backend known
    /// by then has had its first health check.
    pub fn warm_up(&self) -> impl Future<Output = ()> + use<> {
        let tried = futures::future::join_all(self.sources.iter().map(|source| source.tried()));
        let pool = self.pool.clone();
        let tried = tried.shared();
        async move {
            let is_whole = tokio::time::timeout(SLOW_SOURCE_TIMEOUT, tried.clone()).await.is_ok();
            first_checks(&pool).await;
            pool.mark_initialized();
            if !is_whole {
                tried.await;
                first_checks(&pool).await;
            }
        }
    }
}

/// Returns once the present backends have had their first checks, and the results are in force.
pub async fn first_checks(pool: &Pool) {
    let mut publications = pool.publications();
    pool.settled().await;
    for member in pool.snapshot.load_full().members.iter() {
        let is_listed = || {
            pool.snapshot
                .load()
                .member(member.backend.address)
                .is_some_and(|m| Arc::ptr_eq(&m.backend, &member.backend))
        };
        while member.backend.is_unprobed() && is_listed() && !pool.has_stopped() {
            let _ = publications.changed().await;
        }
    }
    pool.settled().await;
}
