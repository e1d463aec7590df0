use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use evenkeel_config::Config;
use evenkeel_policy::{RequestCounters, SplitOverride};
use evenkeel_pool::{Change, Journal, Overrides};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::atomic_file::UNLOCKED_DRAFT_AGE;
use crate::buffers::BufferUsage;
use crate::cache::Cache;
use crate::certificates::{Acme, Storage, TicketFile};
use crate::generation::Generation;
use crate::state_file::StateFile;
use crate::telemetry::{ProcessMetrics, RecentCacheResults, RecentRefusals};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(2);
const CERTIFICATE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_CERTIFICATE_WARNINGS: usize = 5;

/// The state that the request threads, the admin API and reloads share: the generation in force,
/// and everything that outlives a generation.
pub struct SharedState {
    generation: ArcSwap<Generation>,
    pub counters: Arc<RequestCounters>,
    pub recent_refusals: RecentRefusals,
    pub recent_cache_results: RecentCacheResults,
    pub buffers: BufferUsage,
    pub cache: Arc<Cache>,
    pub metrics: Arc<ProcessMetrics>,
    pub overrides: Arc<Overrides>,
    pub acme: Arc<Acme>,
    pub ticket_file: Arc<TicketFile>,
    pub state_file: Option<StateFile>,
    /// The journal of changes to the gateway as a whole. Each pool has a journal of its own.
    pub journal: Journal,
    /// Why the last reload was refused, until a later one succeeds. The text holds no secret, so anyone
    /// may be shown it.
    pub reload_refusal: Mutex<Option<String>>,
    pub readiness: Mutex<Readiness>,
}

/// The stage of the process's life, as `/readyz` reports it.
#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    Starting,
    Ready,
    Draining,
}

impl SharedState {
    pub fn new(config: &Arc<Config>) -> anyhow::Result<Self> {
        let counters = Arc::<RequestCounters>::default();
        Ok(Self {
            generation: ArcSwap::from_pointee(Generation::empty(config.clone(), counters.clone())),
            counters,
            recent_refusals: RecentRefusals::default(),
            recent_cache_results: RecentCacheResults::default(),
            buffers: BufferUsage::default(),
            cache: Arc::default(),
            metrics: Arc::new(ProcessMetrics::new()?),
            overrides: Arc::default(),
            acme: Arc::default(),
            ticket_file: Arc::default(),
            state_file: config.server.state_file.as_deref().map(StateFile::new).transpose()?,
            journal: Journal::default(),
            reload_refusal: Mutex::new(None),
            readiness: Mutex::new(Readiness::Starting),
        })
    }

    /// Returns the generation in force, without taking a lock or writing anything that threads
    /// share. To keep the generation across an `await`, clone the `Arc`.
    pub fn generation(&self) -> Guard<Arc<Generation>> {
        self.generation.load()
    }

    /// Puts routes, the list of pools, listener settings, the log and the token in force, in one swap.
    /// Each pool's own settings and backends are in its snapshot, not here.
    pub fn publish(&self, generation: Generation) {
        self.cache.configure(&generation.config);
        self.generation.store(Arc::new(generation));
    }

    /// Puts the state file's overrides of backends in force. Returns its overrides of splits, which must
    /// wait for their routes.
    pub fn load_overrides(&self) -> Vec<SplitOverride> {
        self.state_file.iter().flat_map(|file| file.load(&self.overrides, &self.metrics)).collect()
    }

    /// Removes the drafts that a crash has left beside the state file. The returned future makes a second
    /// pass, for drafts that are too new to be judged in the first, and that one covers ACME's storage too.
    pub fn remove_abandoned_drafts(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        self.state_file.iter().for_each(StateFile::remove_abandoned_drafts);
        let shared = self.clone();
        let remove = move || {
            shared.state_file.iter().for_each(StateFile::remove_abandoned_drafts);
            let config = shared.generation().config.clone();
            if let Some(acme) = &config.acme {
                Storage::remove_abandoned_drafts(acme);
            }
        };
        async {
            tokio::time::sleep(UNLOCKED_DRAFT_AGE).await;
            let _ = tokio::task::spawn_blocking(remove).await;
        }
    }

    /// Drops the overrides whose backends have long been gone, and retries a failed save of the
    /// state file. This task never ends.
    pub async fn maintain_overrides(self: Arc<Self>) {
        loop {
            tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            let generation = self.generation().clone();
            let is_present = |pool: &str, address| {
                generation
                    .pools
                    .get(pool)
                    .is_some_and(|pool| pool.snapshot.load().member(address).is_some())
            };
            let has_expired = self.overrides.expire(Instant::now(), is_present);
            if has_expired || self.metrics.is_state_file_failing() {
                self.save_overrides().await;
            }
        }
    }

    /// Logs and saves each rollback, which a request thread has already put in force. This task never ends.
    pub async fn record_rollbacks(self: Arc<Self>) {
        let notices = self.generation().policy.router.groups.notices.clone();
        loop {
            for (route, rollback) in notices.next().await {
                let (pool, to) = (&rollback.pool, &rollback.to);
                tracing::error!(route, pool, to, "rolled back: {rollback}");
                self.journal.note(
                    Change::RolledBack,
                    &format!("{route}: {rollback}"),
                    Instant::now(),
                );
            }
            self.save_overrides().await;
        }
    }

    /// The overrides and rollbacks of splits that are in force.
    pub fn split_overrides(&self) -> Vec<SplitOverride> {
        self.generation().policy.router.groups.overrides()
    }

    /// Tells of the overrides in `before` that a reload has ended, and removes them from the state file.
    pub async fn record_lapsed_splits(self: &Arc<Self>, mut before: Vec<SplitOverride>) {
        let kept = self.split_overrides();
        before.retain(|old| kept.iter().all(|own| own.route != old.route));
        for SplitOverride { route, rollbacks, .. } in &before {
            let what = if rollbacks.is_empty() { "override" } else { "rollback" };
            let why = format!(
                "its {what} has lapsed, since its shares or its name have changed in the file"
            );
            tracing::warn!(route, "split moved: {why}");
            self.journal.note(Change::Split, &format!("{route}: {why}"), Instant::now());
        }
        if !before.is_empty() {
            self.save_overrides().await;
        }
    }

    /// Reads the certificate files that have changed, and orders the certificates that are missing
    /// or due. This task never ends.
    pub async fn maintain_certificates(self: Arc<Self>) {
        let watch_files = async {
            loop {
                let generation = self.generation().clone();
                let refresh = move || generation.certificates().for_each(|(_, own)| own.refresh());
                let _ = tokio::task::spawn_blocking(refresh).await;
                tokio::time::sleep(CERTIFICATE_INTERVAL).await;
            }
        };
        let renew = async {
            loop {
                let config = self.generation().config.clone();
                if !self.acme.work_once(&config).await {
                    tokio::time::sleep(CERTIFICATE_INTERVAL).await;
                }
            }
        };
        tokio::join!(watch_files, renew);
    }

    /// Reads the ticket secret when its file changes. This task never ends.
    pub async fn maintain_ticket_secret(self: Arc<Self>) {
        loop {
            if self.ticket_file.keys().is_some() {
                let file = self.ticket_file.clone();
                let _ = tokio::task::spawn_blocking(move || file.refresh()).await;
            }
            tokio::time::sleep(CERTIFICATE_INTERVAL).await;
        }
    }

    /// Keeps the last minute's refusals and cache results apart from earlier ones. This task never ends.
    pub async fn sample_counters(self: Arc<Self>) {
        tokio::join!(
            self.recent_refusals.follow(&self.counters),
            self.recent_cache_results.follow(&self.counters)
        );
    }

    /// The first few problems with certificates, as sentences for the status page.
    pub fn certificate_warnings(&self) -> Vec<String> {
        let generation = self.generation();
        let files = generation.certificates().flat_map(|(_, own)| own.errors());
        let invalid = generation.certificates().flat_map(|(_, own)| own.invalid_files());
        let all = self.acme.warnings().into_iter().chain(files).chain(invalid);
        all.chain(self.ticket_file.error()).take(MAX_CERTIFICATE_WARNINGS).collect()
    }

    /// Writes the overrides to the state file, if there is one. Returns the error if the write
    /// fails, in which case the overrides will not survive a restart.
    pub async fn save_overrides(self: &Arc<Self>) -> Option<String> {
        let shared = self.clone();
        let save = move || {
            let before = shared.overrides.all();
            let saved = shared.state_file.as_ref()?.save(
                &shared.overrides,
                || shared.generation().clone(),
                &shared.metrics,
            );
            if shared.overrides.all() != before {
                shared.generation().pools.values().for_each(|pool| pool.wake());
            }
            saved.err()
        };
        tokio::task::spawn_blocking(save).await.unwrap_or_else(|error| Some(error.to_string()))
    }
}
