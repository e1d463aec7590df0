//! Closes the idle connections to backends that have expired, or whose backend or TLS settings are gone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::BackendTls;
use evenkeel_pool::Member;
use tokio::time::{Instant, sleep};

use crate::shared_state::SharedState;
use crate::upstream::{self, ConnectionKey, IdleConnections, MultiplexedConnections};

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// How many sweeps look for removed backends after a pool's members change. One is not enough,
/// since requests in flight at a removal give their connections back a little later.
const SWEEPS_AFTER_A_CHANGE: u32 = 3;

/// A pool's backends, and its TLS settings toward them.
#[derive(Clone)]
struct PoolBackends {
    members: Arc<[Member]>,
    tls: Option<BackendTls>,
}

impl PoolBackends {
    fn keys(&self) -> impl Iterator<Item = ConnectionKey> {
        let addresses = self.members.iter().map(|member| member.backend.address);
        addresses.map(|address| ConnectionKey::new(address, self.tls.as_ref()))
    }
}

impl PartialEq for PoolBackends {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.members, &other.members) && self.tls == other.tls
    }
}

/// Sweeps the idle connections at each interval. This task never ends.
pub async fn run(
    idle: Arc<IdleConnections>,
    multiplexed: Arc<MultiplexedConnections>,
    shared: Arc<SharedState>,
) {
    let (mut last, mut sweeps_left) = (Vec::<PoolBackends>::new(), 0_u32);
    loop {
        sleep(SWEEP_EVERY).await;
        let pools: Vec<_> = shared
            .generation()
            .pools
            .values()
            .map(|pool| {
                let snapshot = pool.snapshot.load();
                PoolBackends { members: snapshot.members.clone(), tls: snapshot.config.tls.clone() }
            })
            .collect();
        sweeps_left =
            if pools == last { sweeps_left.saturating_sub(1) } else { SWEEPS_AFTER_A_CHANGE };
        let (idle, to_check) = (idle.clone(), (sweeps_left > 0).then(|| pools.clone()));
        let multiplexed = multiplexed.clone();
        last = pools;
        let sweep = move || {
            if let Some(pools) = to_check {
                let listed: HashSet<_> = pools.iter().flat_map(PoolBackends::keys).collect();
                idle.close_others(&listed);
                multiplexed.close_others(&listed);
                upstream::forget_other_sessions(&listed);
            }
            idle.sweep(Instant::now());
            multiplexed.sweep(Instant::now());
        };
        let _ = tokio::task::spawn_blocking(sweep).await;
    }
}
