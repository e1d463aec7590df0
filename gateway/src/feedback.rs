//! Load feedback: backends' CPU reports, and the timer that turns them into weights.

pub mod orca;

use std::sync::Arc;

use lb_algos::ralb::{self, Controller, Standing};
use tokio::time::{Instant, sleep_until};

use crate::config::Algorithm;
use crate::pool::{Member, Pool, Snapshot};

/// Closes a window of reports every `ralb.interval`, for ever. It runs under every algorithm, so
/// that CPU shows in the metrics whichever is chosen.
pub async fn run(pool: Arc<Pool>) {
    let mut controller = Controller::default();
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
        let snapshot = pool.snapshot.load_full();
        if snapshot.config.algorithm != Algorithm::Ralb {
            // What RALB has learned stays as it is, in case the pool returns to it.
            snapshot.members.iter().for_each(|member| member.backend.signals.close_window());
            continue;
        }
        let members: Vec<_> = (snapshot.members.iter())
            .map(|member| {
                let standing = standing(&snapshot, member, last_update);
                ralb::Member::new(&member.backend.signals, member.weight().into(), standing)
            })
            .collect();
        controller.max_ratio = snapshot.config.ralb.max_ratio;
        controller.update(&members);
        pool.wake();
    }
}

fn standing(snapshot: &Snapshot, member: &Member, now: Instant) -> Standing {
    if member.overridden.weight.is_some() {
        Standing::Pinned
    } else if !member.is_up() {
        Standing::Unavailable
    } else if snapshot.ramp(member, now) < 1.0 {
        Standing::Ramping
    } else {
        Standing::Steered
    }
}
