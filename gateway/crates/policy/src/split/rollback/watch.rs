//! Tells a split's judge of its requests, and carries out what the judge finds.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use evenkeel_config::Rollback;
use evenkeel_pool::ClientResult;
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::finding::RolledBack;
use super::judge::{Assignment, Evidence, Judge, PoolSet, Ticket};
use crate::split::shares::{Shares, Split};

/// A client that leaves after waiting this long has been failed. Without this rule, a pool that hangs for
/// longer than clients wait would have no errors. It is short, since gRPC's deadlines often are.
const PATIENCE: Duration = Duration::from_millis(200);

/// The `rollback` of one split. It outlasts reloads that change neither the split nor the settings.
pub struct RollbackWatch {
    pub settings: Rollback,
    pub(crate) split: Arc<Split>,
    baseline: usize,
    notices: Arc<RollbackNotices>,
    /// The judge, with the shares under which it has gathered its evidence.
    judge: Mutex<(Judge, Arc<Shares>)>,
}

/// The rollbacks that request threads have carried out, and that the control runtime has yet to save.
#[derive(Default)]
pub struct RollbackNotices {
    /// Each rollback, with its route's name.
    pending: Mutex<Vec<(String, RolledBack)>>,
    added: Notify,
}

/// One request of a watched split. The judge learns its end when this is dropped, so a request that ends
/// in any other way than by [`conclude`](Self::conclude) is simply withdrawn.
pub(crate) struct Observation {
    watch: Arc<RollbackWatch>,
    ticket: Ticket,
    /// The index of the pool that the request was given to first.
    pub pool: usize,
    /// The time from the end of the request to the head of the backend's answer, which no client can stretch.
    pub backend_time: Duration,
    evidence: OnceLock<Evidence>,
}

impl RollbackWatch {
    /// `None` if `settings` name no pool of the split.
    pub(crate) fn new(
        settings: &Rollback,
        split: Arc<Split>,
        notices: Arc<RollbackNotices>,
    ) -> Option<Self> {
        let baseline = split.index_of(&settings.to)?;
        let judge = Judge::new(split.listed.len(), baseline, settings.max_latency_ratio);
        let judge = Mutex::new((judge, split.shares().clone()));
        Some(Self { settings: settings.clone(), split, baseline, notices, judge })
    }

    /// Chooses a request's pool, and begins to observe the request. `bound` is the pool that a sticky client
    /// must stay in, and `next_turn` gives the pool whose turn it is.
    pub(crate) fn assign(
        self: &Arc<Self>,
        bound: Option<(usize, IpAddr)>,
        can_serve: impl Fn(usize) -> bool,
        next_turn: impl FnOnce() -> usize,
    ) -> Box<Observation> {
        let (judge, shares) = &mut *self.judge.lock();
        let in_force = self.split.shares();
        if !Arc::ptr_eq(shares, &in_force) {
            judge.restart();
            *shares = in_force.clone();
        }
        let pools =
            (0..shares.weights.len()).filter(|&pool| shares.weights[pool] > 0 && can_serve(pool));
        let pools: SmallVec<[usize; 4]> = pools.collect();
        let serving: PoolSet = pools.iter().copied().collect();
        let draw = || pools.choose_weighted(&mut rand::rng(), |&pool| shares.weights[pool]).ok();
        let (pool, assignment) = match bound {
            Some((pool, client)) => (pool, Assignment::Sticky(client)),
            None => match judge.needs_draws(serving).then(draw).flatten() {
                Some(&pool) => (pool, Assignment::Draw),
                None => (next_turn(), Assignment::Turn),
            },
        };
        Box::new(Observation {
            watch: self.clone(),
            ticket: judge.begin(pool, assignment, serving),
            pool,
            backend_time: Duration::ZERO,
            evidence: OnceLock::new(),
        })
    }

    fn end(&self, Observation { ticket, pool, evidence, .. }: &Observation) {
        let (judge, shares) = &mut *self.judge.lock();
        let Some(finding) = judge.end(*ticket, evidence.get().copied()) else { return };
        let rollback = RolledBack {
            pool: self.split.listed[*pool].0.clone(),
            to: self.settings.to.clone(),
            at: Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true),
            finding,
        };
        if self.split.roll_back(shares, rollback.clone()) {
            let route = self.split.route.as_ref().map_or("", |name| &name.0);
            self.notices.pending.lock().push((route.into(), rollback));
            self.notices.added.notify_one();
        }
    }
}

impl RollbackNotices {
    /// Waits for rollbacks, and returns each with its route's name. Cancelling the wait loses none.
    pub async fn next(&self) -> Vec<(String, RolledBack)> {
        self.added.notified().await;
        std::mem::take(&mut self.pending.lock())
    }
}

impl Observation {
    /// Notes how the request ended, after `duration`. `last_pool` differs from the first if the request has
    /// failed over.
    pub fn conclude(&self, last_pool: usize, result: ClientResult, duration: Duration) {
        let evidence = match result {
            // A request that another pool has taken over has hurt no client. But the baseline must not look
            // better for what it could not serve.
            _ if last_pool != self.pool && self.pool != self.watch.baseline => return,
            _ if last_pool != self.pool => Evidence::Error,
            ClientResult::Served => Evidence::Served(self.backend_time),
            ClientResult::Abandoned if duration < PATIENCE => return,
            ClientResult::Error | ClientResult::Abandoned => Evidence::Error,
        };
        self.evidence.get_or_init(|| evidence);
    }
}

impl Drop for Observation {
    fn drop(&mut self) {
        self.watch.end(self);
    }
}
