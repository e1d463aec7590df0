//! Load feedback: the timer that turns backends' reports and failures into weights, and polling.
//!
//! Reports that come with responses and health checks are recorded where they arrive.

pub mod poll;

use std::sync::Arc;

use evenkeel_pool::{Member, Pool, Snapshot};
use lb_algos::ralb::{self, Basis, Standing};
use tokio::time::{Instant, sleep_until};

/// Closes a window every `ralb.interval`, for ever. It runs under every algorithm, so that CPU shows
/// in the metrics whichever is chosen.
pub async fn run(pool: Arc<Pool>) {
    let mut publications = pool.publications();
    let mut last_update = Instant::now();
    loop {
        let due = last_update + pool.snapshot.load().config.ralb.interval;
        tokio::select! {
            () = sleep_until(due) => {}
            // A reload may have changed the interval.
            _ = publications.changed(), if Instant::now() < due => continue,
        }
        last_update = Instant::now();
        let basis = update(&pool, last_update);
        match (std::mem::replace(&mut *pool.ralb_basis.lock(), basis), basis) {
            (before, now) if before == now => {}
            (_, Some(Basis::NoReports)) => {
                tracing::warn!(
                    pool = pool.name,
                    "RALB has no CPU reports: going by configured weight"
                );
            }
            (Some(Basis::NoReports), Some(_)) => {
                tracing::info!(pool = pool.name, "RALB has CPU reports")
            }
            _ => {}
        }
    }
}

/// `None` if RALB does not run in this pool.
fn update(pool: &Pool, now: Instant) -> Option<Basis> {
    let snapshot = pool.snapshot.load_full();
    let Some(controller) = snapshot.config.ralb_controller() else {
        // What RALB has learned stays as it is, in case the pool returns to it.
        snapshot.members.iter().for_each(|member| member.backend.signals.close_window());
        return None;
    };
    let members: Vec<_> = (snapshot.members.iter())
        .map(|m| {
            ralb::Member::new(&m.backend.signals, m.weight().into(), standing(&snapshot, m, now))
        })
        .collect();
    let basis = controller.update(&members);
    pool.wake();
    Some(basis)
}

fn standing(snapshot: &Snapshot, member: &Member, now: Instant) -> Standing {
    if member.overridden.weight.is_some() {
        Standing::Pinned
    } else if snapshot.is_serving(member) {
        if snapshot.ramp(member, now) < 1.0 { Standing::Ramping } else { Standing::Steered }
    } else if member.is_up() || member.backend.is_unprobed() {
        Standing::Standby
    } else if member.is_ejected() {
        Standing::Ejected
    } else {
        Standing::Unavailable
    }
}
