use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use tokio::time::Instant;

use crate::{Backend, Member, Snapshot};

/// A schedule that has fallen further behind than this slips, rather than catch up in a burst.
const MAX_LAG: Duration = Duration::from_millis(50);

/// Gives each backend of a pool a turn once a period, at an even pace.
///
/// A lap covers the members that it began with. Following the live list instead, it could chase
/// newcomers for ever and never come round to the others.
pub struct ProbeScheduler {
    lap: Arc<[Member]>,
    turns_taken: usize,
    /// Where in the list laps begin, from 0 to 1, so that gateways do not move in step.
    phase: f64,
    last_turn: Option<Instant>,
}

pub enum NextProbe {
    Now(Arc<Backend>),
    /// Until then; `None` while the pool is empty.
    Wait(Option<Instant>),
}

impl Default for ProbeScheduler {
    fn default() -> Self {
        Self { lap: Arc::default(), turns_taken: 0, phase: rand::rng().random(), last_turn: None }
    }
}

impl ProbeScheduler {
    /// The time between one backend's turns: `interval`, unless the pool is too large for that.
    pub fn period(snapshot: &Snapshot, interval: Duration, max_per_second: u32) -> Duration {
        interval.max(Duration::from_secs(snapshot.members.len() as u64) / max_per_second)
    }

    pub fn next(
        &mut self,
        snapshot: &Snapshot,
        interval: Duration,
        max_per_second: u32,
    ) -> NextProbe {
        let period = Self::period(snapshot, interval, max_per_second);
        let now = Instant::now();
        let Some(gap) = period.checked_div(snapshot.members.len() as u32) else {
            *self = Self::default();
            return NextProbe::Wait(None);
        };
        let due = *self.last_turn.get_or_insert(now) + gap;
        if due > now {
            return NextProbe::Wait(Some(due));
        }
        self.last_turn = Some(due.max(now.checked_sub(MAX_LAG).unwrap_or(now)));
        loop {
            if self.turns_taken == self.lap.len() {
                (self.lap, self.turns_taken) = (snapshot.members.clone(), 0);
            }
            let first = (self.phase * self.lap.len() as f64) as usize;
            let address = self.lap[(first + self.turns_taken) % self.lap.len()].backend.address;
            self.turns_taken += 1;
            if let Some(member) = snapshot.member(address) {
                return NextProbe::Now(member.backend.clone());
            }
        }
    }
}
