//! Decides when a gateway that has started becomes ready.
//!
//! The gateway then stays ready until it drains, through reloads and upgrades too. Reloads and
//! upgrades reach a whole fleet at once, and one new pool with a failing source must not take every
//! gateway out of service.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use evenkeel_pool::{Pool, SourceState};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::systemd;
use crate::generation::Generation;
use crate::server::reload::running_pool::first_checks;
use crate::shared_state::{Readiness, SharedState};

const POLL: Duration = Duration::from_millis(100);
/// The longest that systemd is kept waiting for readiness. Left waiting, systemd would kill a
/// gateway whose other routes work, and refuse the reload that mends the source.
const SYSTEMD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an upgrade waits for new sources, as a reload does.
const UPGRADE_SOURCE_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes the gateway ready after `warm_up`, once the sources of every routed pool have answered and
/// ACME's storage has been read. It does not wait for an order, whose challenge must reach it.
pub async fn become_ready_after(warm_up: impl Future<Output = ()>, shared: Arc<SharedState>) {
    let mut answered = std::pin::pin!(async {
        warm_up.await;
        first_answers(&shared).await;
        while shared.acme.awaits_storage() {
            sleep(POLL).await;
        }
    });
    if timeout(SYSTEMD_TIMEOUT, &mut answered).await.is_err() {
        if *shared.readiness.lock() == Readiness::Starting {
            systemd::notify("READY=1");
        }
        answered.await;
    }
    become_ready(&shared);
}

/// Tells systemd that a new process has taken over, and gives that process the old one's readiness.
pub fn take_over(shared: &SharedState, was_ready: bool) {
    if was_ready {
        become_ready(shared);
    } else {
        systemd::notify("READY=1");
    }
}

/// Makes the gateway ready, unless it has begun to drain.
pub fn become_ready(shared: &SharedState) {
    let mut readiness = shared.readiness.lock();
    if *readiness == Readiness::Starting {
        *readiness = Readiness::Ready;
        systemd::notify("READY=1");
        tracing::info!("ready");
    }
}

/// Waits for the first answers and health checks of every routed pool. The wait follows reloads,
/// which may mend a source or remove its route.
async fn first_answers(shared: &SharedState) {
    let mut logged = BTreeSet::new();
    while *shared.readiness.lock() == Readiness::Starting {
        let generation = shared.generation().clone();
        let awaited = awaited_sources(&generation);
        if awaited.is_empty() {
            join_all(routed_pools(&generation).values().map(|pool| first_checks(pool))).await;
            return;
        }
        for (pool, source) in awaited {
            if logged.insert((pool.to_owned(), source.label.clone())) {
                tracing::warn!(
                    pool,
                    source = source.label,
                    "not ready until this source has answered"
                );
            }
        }
        sleep(POLL).await;
    }
}

/// Fails if an upgrade would leave a routed pool without backends, although the old process has
/// some. `working` names the pools that have backends in the old process.
pub async fn check_upgrade(
    generation: &Generation,
    working: &BTreeSet<String>,
) -> anyhow::Result<()> {
    let deadline = Instant::now() + UPGRADE_SOURCE_TIMEOUT;
    loop {
        let mut awaited = awaited_sources(generation).into_iter();
        let lost =
            awaited.find(|(pool, source)| working.contains(*pool) && !source.has_overrides());
        let Some((pool, source)) = lost else { return Ok(()) };
        if Instant::now() >= deadline {
            let why = source.error().unwrap_or_else(|| "no answer".into());
            bail!(
                "cannot upgrade: pool {pool} has backends, and would have none from {} ({why})",
                source.label
            );
        }
        sleep(POLL).await;
    }
}

/// The pools that some route's answers or some listener's connections depend on. A mirror's pool is not among them.
fn routed_pools(generation: &Generation) -> BTreeMap<&str, &Pool> {
    let names = generation.config.routes.iter().flat_map(|route| {
        let serving = generation.policy.router.groups.serving_pools(route);
        serving.into_iter().chain(route.auth.iter().map(|auth| &*auth.pool))
    });
    let of_listeners = generation.config.listeners.iter().flat_map(|listener| listener.tcp_pools());
    names
        .chain(of_listeners)
        .filter_map(|name| Some((name, &**generation.pools.get(name)?)))
        .collect()
}

fn awaited_sources(generation: &Generation) -> Vec<(&str, Arc<SourceState>)> {
    let pools = routed_pools(generation).into_iter();
    pools.filter_map(|(name, pool)| Some((name, pool.awaited_source()?))).collect()
}
