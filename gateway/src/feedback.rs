//! Load feedback: the timer that turns backends' reports and failures into weights, and polling.
//!
//! Reports that come with responses and health checks are recorded where they arrive.

mod node_exporter;
pub mod poll;
pub mod prometheus;

use std::sync::Arc;

use evenkeel_pool::{Member, Pool, Snapshot};
use lb_algos::ralb::{self, Basis, Standing};
use tokio::time::{Instant, sleep_until};

/// Closes a window every `ralb.interval`, unless the pool is idle. It runs under every algorithm, so that CPU shows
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
        if !expects_reports(&pool.snapshot.load()) {
            // A request or a reload leads to a new snapshot.
            let _ = publications.changed().await;
            last_update = Instant::now();
        }
    }
}

/// Whether the next window must be closed even if the pool gets no request.
fn expects_reports(snapshot: &Snapshot) -> bool {
    let config = &snapshot.config;
    config.runs_ralb()
        || config.health_check.is_some()
        || config.ralb.poll.is_some()
        || config.ralb.prometheus.is_some()
        || snapshot.members.iter().any(|member| member.backend.signals.cpu().is_some())
}

/// `None` if RALB does not run in this pool.
fn update(pool: &Pool, now: Instant) -> Option<Basis> {
    let snapshot = pool.snapshot.load_full();
    pool.monitored_cpu.repeat(&snapshot, now);
    let Some(mut controller) = snapshot.config.ralb_controller() else {
        // What RALB has learned stays as it is, in case the pool returns to it.
        snapshot.members.iter().for_each(|member| member.backend.signals.close_window());
        return None;
    };
    controller.lag = snapshot
        .config
        .cpu_lag(snapshot.members.len())
        .div_duration_f64(snapshot.config.ralb.interval);
    // Other zones carry other gateways' traffic, so their CPU is evened out apart.
    let mut groups = [Vec::new(), Vec::new()];
    for member in snapshot.members.iter() {
        let (signals, weight) = (&member.backend.signals, member.weight().into());
        let is_remote =
            snapshot.kept_in_zone.is_some() && member.params.zone != snapshot.config.inherited.zone;
        groups[usize::from(is_remote)].push(ralb::Member::new(
            signals,
            weight,
            standing(&snapshot, member, now),
        ));
    }
    let [basis, _] = groups.map(|members| controller.update(&members));
    pool.wake();
    Some(basis)
}

fn standing(snapshot: &Snapshot, member: &Member, now: Instant) -> Standing {
    if member.overridden.weight.is_some() {
        Standing::Pinned
    } else if snapshot.kept_in_zone == Some(1.0) && snapshot.takes_spill(member) {
        Standing::Standby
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
