//! Closes the idle connections to backends that have expired, or whose backend has been removed.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_pool::Member;
use tokio::time::{Instant, sleep};

use crate::shared_state::SharedState;
use crate::upstream::IdleConnections;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// How many sweeps look for removed backends after a pool's members change. One is not enough,
/// since requests in flight at a removal give their connections back a little later.
const SWEEPS_AFTER_A_CHANGE: u32 = 3;

/// Sweeps the idle connections at each interval. This task never ends.
pub async fn run(idle: Arc<IdleConnections>, shared: Arc<SharedState>) {
    let (mut last, mut sweeps_left) = (Vec::<Arc<[Member]>>::new(), 0_u32);
    loop {
        sleep(SWEEP_EVERY).await;
        let members: Vec<_> = shared
            .generation()
            .pools
            .values()
            .map(|pool| pool.snapshot.load().members.clone())
            .collect();
        let has_changed = !members.iter().map(Arc::as_ptr).eq(last.iter().map(Arc::as_ptr));
        sweeps_left =
            if has_changed { SWEEPS_AFTER_A_CHANGE } else { sweeps_left.saturating_sub(1) };
        let (idle, to_check) = (idle.clone(), (sweeps_left > 0).then(|| members.clone()));
        last = members;
        let sweep = move || {
            if let Some(pools) = to_check {
                let members = pools.iter().flat_map(|members| members.iter());
                idle.close_others(&members.map(|member| member.backend.address).collect());
            }
            idle.sweep(Instant::now());
        };
        let _ = tokio::task::spawn_blocking(sweep).await;
    }
}
