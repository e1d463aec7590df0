//! Passive health: backends that fail real requests sit out for a while.
//!
//! Requests only count failures. The reconciler ejects and readmits, so the cap holds exactly, also when
//! the pool shrinks or other backends fail their active checks.

use std::time::Duration;

use evenkeel_config::PoolConfig;
use tokio::time::Instant;

use crate::members::backend::{Backend, EJECTED, UNPROBED};
use crate::members::member::Member;
use crate::members::passive_health::{Ejection, Fault};

/// Each relapse doubles the time out, up to 16 times `fail_timeout`.
const MAX_DOUBLINGS: u32 = 4;

/// Carries on an ejection that another process began.
pub(crate) fn resume(backend: &Backend, cause: Fault, length: Duration) {
    backend.passive.set_last_fault(cause);
    backend.passive.eject(length, 0, Instant::now());
    backend.set_condition(EJECTED, true);
}

/// When a backend that is ejected now is due back.
pub(crate) fn due_back(backend: &Backend) -> Option<Instant> {
    let is_ejected = backend.conditions() & EJECTED != 0;
    is_ejected.then(|| backend.passive.last_ejection()).flatten().map(|ejection| ejection.until)
}

/// Readmits and ejects. Returns when the next ejection ends.
pub(crate) fn review(
    pool: &str,
    members: &[Member],
    settings: &PoolConfig,
    now: Instant,
) -> Option<Instant> {
    let config = &settings.passive_health;
    // RALB backs off in its own way: it lets a backend return with 1% of its traffic.
    let max_doublings = if settings.is_steered() { 0 } else { MAX_DOUBLINGS };
    let readmit = |backend: &Backend, why: &str| {
        backend.passive.reset_failures();
        backend.set_condition(EJECTED, false);
        tracing::info!(pool, backend = %backend.address, "readmitted: {why}");
    };
    let (mut eligible, mut claims) = (0, Vec::new());
    for member in members {
        let backend = &*member.backend;
        let mut until = due_back(backend);
        if until.take_if(|until| *until <= now || config.max_fails == 0).is_some() {
            readmit(backend, "its time out is over");
        }
        if member.unavailable_reason(UNPROBED | EJECTED).is_some() {
            // What it did before it left rotation says nothing about it when it returns.
            backend.passive.reset_failures();
            continue;
        }
        eligible += 1;
        let failed = backend.passive.failed_in_a_row();
        let suspicion = backend.passive.evidence.lock().suspicion.take();
        let has_failed = (1..=failed).contains(&config.max_fails);
        if let Some(fault) = suspicion.filter(|_| !has_failed) {
            backend.passive.set_last_fault(fault);
        }
        if until.is_some() || has_failed || suspicion.is_some() {
            claims.push((backend, until));
        }
    }

    // Places go first to backends that cannot even be reached: any other failure may be the doing
    // of a request that would break them all. Then to those already out, for the longest.
    claims.sort_by_cached_key(|&(backend, until)| {
        let is_conclusive = backend.passive.last_fault().is_some_and(Fault::is_conclusive);
        std::cmp::Reverse((is_conclusive, until))
    });
    let cap = eligible * config.max_ejected_percent as usize / 100;
    for (backend, _) in claims.drain(cap.min(claims.len())..).filter(|(_, until)| until.is_some()) {
        readmit(backend, "max_ejected_percent leaves it no place");
    }
    let eject = |backend: &Backend| {
        let Ejection { until, cause, length, .. } =
            backend.passive.eject(config.fail_timeout, max_doublings, now);
        backend.set_condition(EJECTED, true);
        tracing::warn!(pool, backend = %backend.address, "ejected for {length:?}: {cause}");
        until
    };
    claims.into_iter().map(|(backend, until)| until.unwrap_or_else(|| eject(backend))).min()
}
