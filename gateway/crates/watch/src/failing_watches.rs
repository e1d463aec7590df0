//! Which of several watches have failed, so that changes from the others can wait for them.

use std::collections::BTreeSet;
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
pub struct FailingWatches(watch::Sender<BTreeSet<&'static str>>);

impl FailingWatches {
    /// Notes the start of a failure. Do not call this again while the failure lasts.
    pub fn fail(&self, kind: &'static str) {
        self.0.send_if_modified(|kinds| kinds.insert(kind));
    }

    /// Notes that a kind is current again. Call this only once its new list has been passed on.
    pub fn recover(&self, kind: &'static str) {
        self.0.send_if_modified(|kinds| kinds.remove(kind));
    }

    /// Whether a change would have to wait.
    pub fn any(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    /// Returns once no watch is failing, or else after 10 s with the kinds that still are. Those are then
    /// forgotten, so that a lasting failure, such as a missing permission, delays changes only once.
    pub async fn recovered(&self) -> Result<(), BTreeSet<&'static str>> {
        let mut kinds = self.0.subscribe();
        let has_recovered = timeout(LONGEST_WAIT, kinds.wait_for(BTreeSet::is_empty)).await.is_ok();
        if has_recovered { Ok(()) } else { Err(self.0.send_replace(BTreeSet::new())) }
    }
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
    }
}
