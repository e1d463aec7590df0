//! How long orders wait after failures.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::failure::{Failure, Scope};

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const HOUR: Duration = Duration::from_secs(3_600);
const DAY: Duration = Duration::from_secs(86_400);
/// The longest wait that a CA can ask for. Let's Encrypt's limits last a week.
pub const MAX_WAIT: Duration = Duration::from_secs(7 * 86_400);
/// How much of a name's pause outlasts a restart. Let's Encrypt allows a name five failed validations an
/// hour, so a gateway that keeps restarting stays under that, and one that has been mended soon tries.
const MAX_KEPT_PAUSE: Duration = Duration::from_secs(15 * 60);

/// The failures in a row of one name or of the whole CA, and the wait that follows from them. Times are
/// by the wall clock, since they are stored.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Backoff {
    pub failures: u32,
    pub error: Option<String>,
    /// The end of the gateway's own pause, which a restart forgets.
    #[serde(skip)]
    until: Option<SystemTime>,
    /// The end of the part of the wait that outlasts a restart.
    kept_until: Option<SystemTime>,
    shared: Option<SharedWait>,
    /// When this was last compared with the stored backoff, and the shared wait that that had.
    #[serde(skip)]
    last_look: Option<(SystemTime, Option<SharedWait>)>,
}

/// The part of a wait that binds the other gateways that are running. It has a length and no end, since
/// their clocks may differ from the one that gave `began`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct SharedWait {
    began: SystemTime,
    length: Duration,
}

/// The backoffs for one CA, as they are stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Backoffs {
    pub all_names: Backoff,
    pub by_name: BTreeMap<String, Backoff>,
}

/// A time that is further off than any wait was set by a clock that has since been corrected.
fn time_left(until: Option<SystemTime>, now: SystemTime) -> Option<Duration> {
    until?.duration_since(now).ok().filter(|left| !left.is_zero() && *left <= MAX_WAIT + HOUR)
}

impl Backoffs {
    /// Drops the entries that say nothing, and old ones for names that may be no gateway's any more.
    pub fn prune(&mut self, is_own: impl Fn(&str) -> bool, now: SystemTime) {
        let is_recent =
            |wait: SharedWait| now.duration_since(wait.began).unwrap_or_default() <= MAX_WAIT;
        self.by_name.retain(|name, backoff| {
            !backoff.is_clear() && (is_own(name) || backoff.shared.is_some_and(is_recent))
        });
    }
}

impl Backoff {
    /// Whether it has no failure and no wait to store.
    pub fn is_clear(&self) -> bool {
        self.failures == 0 && self.error.is_none() && self.kept_until.is_none()
    }

    pub fn is_over(&self, now: SystemTime) -> bool {
        self.wait(now).is_none()
    }

    /// What is left of the wait.
    pub fn wait(&self, now: SystemTime) -> Option<Duration> {
        time_left(self.until, now).max(self.kept_wait(now))
    }

    /// What is left of the part of the wait that outlasts a restart.
    pub fn kept_wait(&self, now: SystemTime) -> Option<Duration> {
        time_left(self.kept_until, now)
    }

    /// Waits for at least `wait`, through restarts too.
    pub fn hold(&mut self, wait: Duration, now: SystemTime) {
        let longest = wait.min(MAX_WAIT).max(self.kept_wait(now).unwrap_or_default());
        self.kept_until = Some(now + longest);
        self.shared = Some(SharedWait { began: now, length: longest });
    }

    /// Joins the wait in `stored`, if another gateway has begun it since the last call. Returns whether so.
    pub fn join_wait(&mut self, stored: &Self, now: SystemTime) -> bool {
        let last_look = self.last_look.replace((now, stored.shared));
        let is_known = stored.shared == self.shared
            || last_look.is_some_and(|(_, seen)| seen == stored.shared);
        let Some(wait) = stored.shared.filter(|_| !is_known) else { return false };
        // Whatever the other clock says, the wait began between the last look and this one.
        let since = |time| now.duration_since(time).unwrap_or_default();
        let age = since(wait.began).min(last_look.map_or(Duration::MAX, |(at, _)| since(at)));
        let left = wait.length.min(MAX_WAIT).saturating_sub(age);
        self.until = Some(now + left.max(self.wait(now).unwrap_or_default()));
        self.shared = Some(wait);
        true
    }

    /// Counts a failure, and returns the wait that begins. `jitter` scales the gateway's own pause.
    ///
    /// An outage is tried again soon, since that costs nothing and certificates are due. A name's failures
    /// count against limits, and a name that has moved elsewhere fails for ever. So all gateways keep a
    /// name's pause, but not the pause after an outage, which may be this gateway's alone.
    pub fn record(&mut self, failure: &Failure, jitter: f64, now: SystemTime) -> Duration {
        let (growth, longest, kept) = match failure.scope {
            Scope::AllNames => (2_u32, HOUR, Duration::ZERO),
            Scope::OneName => (8, DAY, MAX_KEPT_PAUSE),
        };
        let pause = FIRST_PAUSE.saturating_mul(growth.saturating_pow(self.failures));
        let pause = pause.min(longest).mul_f64(jitter);
        let asked = failure.retry_after.unwrap_or_default().min(MAX_WAIT);
        self.failures = self.failures.saturating_add(1);
        self.error = Some(failure.error.clone());
        self.until = Some(now + pause);
        self.hold(asked.max(pause.min(kept)), now);
        if failure.scope == Scope::OneName {
            self.shared = Some(SharedWait { began: now, length: pause.max(asked) });
        }
        pause.max(asked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: SystemTime = SystemTime::UNIX_EPOCH;

    fn failure(scope: Scope, retry_after: Option<Duration>) -> Failure {
        Failure { error: "failed".into(), scope, retry_after }
    }

    fn restarted(backoff: &Backoff) -> Backoff {
        serde_json::from_value(serde_json::json!(backoff)).unwrap()
    }

    #[test]
    fn a_dead_name_backs_off_to_daily_and_an_outage_to_hourly() {
        let pauses = |scope| {
            let mut backoff = Backoff::default();
            Vec::from_iter(
                (0..100).map(|_| backoff.record(&failure(scope, None), 1.0, START).as_secs()),
            )
        };
        assert_eq!(pauses(Scope::OneName)[..7], [2, 16, 128, 1_024, 8_192, 65_536, 86_400]);
        assert_eq!(pauses(Scope::AllNames)[..3], [2, 4, 8]);
        assert_eq!((pauses(Scope::OneName)[99], pauses(Scope::AllNames)[99]), (86_400, 3_600));
    }

    #[test]
    fn a_restart_keeps_what_the_ca_asked_for_and_a_part_of_a_names_pause() {
        for (scope, asked, kept) in [
            (Scope::AllNames, None, Duration::ZERO),
            (Scope::AllNames, Some(3 * HOUR), 3 * HOUR),
            (Scope::AllNames, Some(Duration::MAX), MAX_WAIT),
            (Scope::OneName, None, MAX_KEPT_PAUSE),
        ] {
            let mut backoff = Backoff { failures: 20, ..Backoff::default() };
            backoff.record(&failure(scope, asked), 1.0, START);
            assert!(!backoff.is_over(START + HOUR / 2));
            assert_eq!(restarted(&backoff).kept_wait(START).unwrap_or_default(), kept);
            assert!(restarted(&backoff).is_over(START + kept));
        }
    }

    #[test]
    fn other_gateways_join_a_wait_once_whatever_their_clocks_say() {
        let failed_at = START + 10 * DAY;
        for (scope, asked, joined) in [
            (Scope::OneName, None, Some(DAY)),
            (Scope::AllNames, Some(3 * HOUR), Some(3 * HOUR)),
            (Scope::AllNames, None, None),
        ] {
            let mut failed = Backoff { failures: 20, ..Backoff::default() };
            failed.record(&failure(scope, asked), 1.0, failed_at);
            for now in [failed_at - 2 * DAY, failed_at, failed_at + 2 * DAY] {
                let mut other = Backoff::default();
                assert!(!other.join_wait(&Backoff::default(), now));
                assert!(other.join_wait(&restarted(&failed), now));
                assert_eq!(other.wait(now), joined);
                assert!(!other.join_wait(&restarted(&failed), now + HOUR));
                assert!(other.is_over(now + DAY));
            }
        }
    }

    #[test]
    fn a_wait_from_a_clock_that_was_far_ahead_is_over() {
        let mut backoff = Backoff::default();
        backoff.record(&failure(Scope::OneName, None), 1.0, START + 365 * DAY);
        assert!(backoff.is_over(START));
    }
}
