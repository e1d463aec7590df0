//! Which of several watches have failed, so that changes from the others can wait for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// How long a change waits. Once the API server is back, a watch needs at most its longest back-off, a
/// list and a trial watch.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// The kinds whose watches have failed, among kinds whose objects refer to each other.
///
/// After an outage each watch recovers by itself. A route that took effect before its new Service was
/// known would fail its requests, whereas the last state still serves them.
#[derive(Clone, Default)]
pub struct FailingWatches(watch::Sender<Kinds>);

/// Each failing kind, and whether changes still wait for it.
type Kinds = BTreeMap<&'static str, bool>;

impl FailingWatches {
    /// Notes the start of a failure. Do not call this again while the failure lasts.
    pub fn fail(&self, kind: &'static str) {
        self.0.send_if_modified(|kinds| kinds.insert(kind, true).is_none());
    }

    /// Notes that a kind is current again. Call this only once its new list has been passed on.
    pub fn recover(&self, kind: &'static str) {
        self.0.send_if_modified(|kinds| kinds.remove(kind).is_some());
    }

    /// Whether this kind's watch is failing, even if changes no longer wait for it.
    pub fn contains(&self, kind: &str) -> bool {
        self.0.borrow().contains_key(kind)
    }

    /// Whether a change would have to wait.
    pub fn any(&self) -> bool {
        is_any_awaited(&self.0.borrow())
    }

    /// Returns once no watch is failing, or else after 10 s with the kinds that still are. Those are not
    /// waited for again, so that a lasting failure, such as a missing permission, delays changes only once.
    pub async fn recovered(&self) -> Result<(), BTreeSet<&'static str>> {
        let mut kinds = self.0.subscribe();
        if timeout(LONGEST_WAIT, kinds.wait_for(|kinds| !is_any_awaited(kinds))).await.is_ok() {
            return Ok(());
        }
        self.0.send_modify(|kinds| kinds.values_mut().for_each(|is_awaited| *is_awaited = false));
        Err(self.0.borrow().keys().copied().collect())
    }
}

fn is_any_awaited(kinds: &Kinds) -> bool {
    kinds.values().any(|is_awaited| *is_awaited)
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    async fn timed(failing: &FailingWatches) -> (Result<(), Vec<&'static str>>, u64) {
        let started = Instant::now();
        (failing.recovered().await.map_err(Vec::from_iter), started.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_waits_for_the_last_watch_to_recover() {
        let failing = FailingWatches::default();
        assert_eq!(timed(&failing).await, (Ok(()), 0));
        let recovery = async {
            for kind in ["Service", "Secret"] {
                sleep(Duration::from_secs(2)).await;
                failing.recover(kind);
            }
        };
        failing.fail("Secret");
        failing.fail("Service");
        assert_eq!(tokio::join!(timed(&failing), recovery).0, (Ok(()), 4));
    }

    #[tokio::test(start_paused = true)]
    async fn the_limit_counts_from_the_change_and_a_lasting_failure_is_waited_for_once() {
        let failing = FailingWatches::default();
        failing.fail("Secret");
        sleep(Duration::from_secs(3600)).await;
        assert_eq!(timed(&failing).await, (Err(vec!["Secret"]), 10));
        assert_eq!(timed(&failing).await, (Ok(()), 0));
        assert!(failing.contains("Secret") && !failing.any());
        failing.recover("Secret");
        assert!(!failing.contains("Secret"));
    }
}
