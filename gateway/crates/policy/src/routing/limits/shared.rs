//! What one gateway knows of a rate limit whose counts are in the store.
//!
//! The store decides, so a key's limit holds however its requests fall. Three rules spare it most questions:
//!
//! - The gateway keeps a count of its own, which it raises to what the store reports. That count is never ahead of
//!   the store's, so a request that it refuses needs no question. It is also the limit while the store fails.
//! - For a busy key, the gateway takes a reserve of requests in advance. The reserve is a twentieth of what the
//!   gateway has admitted in a window, which is no longer than the burst takes to refill. All gateways together admit
//!   at most two bursts in that time, so their reserves come to at most a tenth of a burst, however many they are.
//! - Once the store has run out for a key, the gateway does not ask again for a twentieth of the window. What the key
//!   regains meanwhile stays in the store.

use std::time::Duration;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::SHARDS;
use super::key::KeyDigest;
use super::rate::RateCounts;

const MAX_WINDOW: Duration = Duration::from_secs(1);
/// A reserve is this fraction of a window's requests, and a pause this fraction of its length.
const PARTS_OF_WINDOW: u32 = 20;
/// A key's further refunds in a window go to its reserve, so that a flood of them does not reach the store.
const STORE_REFUNDS_A_WINDOW: u32 = 10;
/// The fewest entries of a shard at which it is swept.
const MIN_SWEEP_SIZE: usize = 64;

pub struct SharedCounts {
    pub local: RateCounts,
    /// What tells these counts from others in the store. It is the same on every gateway.
    pub name: String,
    shards: [CachePadded<Mutex<Shard>>; SHARDS],
}

/// A key, and the burst that a request's route allows it. The routes of a group may differ in the burst.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Account {
    pub key: KeyDigest,
    pub burst: u32,
}

/// How a request that the gateway's own count has admitted is to be paid for.
pub enum Plan {
    /// It has been paid for from the reserve.
    Reserved,
    /// It is refused, because the store has just run out. The pause lasts this much longer.
    Paused(Duration),
    /// The store must be asked for `wanted` requests, of which all but one are for the reserve.
    Ask { wanted: u32, is_new_key: bool },
}

/// The store's answer for one count of a request.
#[derive(Clone, Copy, Debug)]
pub struct StoreAnswer {
    /// How many requests the gateway may admit. It is 0 if any of the request's counts has run out.
    pub granted: u32,
    /// How long the key now needs to regain its whole burst.
    pub debt: Duration,
}

/// An entry is made only when the store answers, so the gateway's budget of questions bounds the table.
#[derive(Default)]
struct Shard {
    accounts: HashMap<Account, Usage>,
    sweep_at_size: usize,
}

/// An account's recent traffic at this gateway.
struct Usage {
    window_start: Instant,
    admitted: u32,
    admitted_in_last_window: u32,
    refunds: u32,
    reserve: u32,
    paused_until: Instant,
    /// While one request is asking for a new reserve, others do not ask for one too. This is when they stop relying on
    /// it, since it may never get an answer.
    refilling_until: Option<Instant>,
}

impl SharedCounts {
    pub fn new(per_second: f64, name: String) -> Self {
        Self { local: RateCounts::new(per_second), name, shards: Default::default() }
    }

    /// Plans the payment for a request that has just been charged to `local`.
    pub fn plan(&self, account: Account, now: Instant) -> Plan {
        let mut extra = 0;
        if let Some(usage) = self.shard(account).accounts.get_mut(&account) {
            usage.advance(self.window(account), now);
            if usage.reserve > 0 {
                usage.reserve -= 1;
                usage.admitted += 1;
                return Plan::Reserved;
            }
            if now < usage.paused_until {
                return Plan::Paused(usage.paused_until - now);
            }
            if usage.reserve_size() > 0 && usage.refilling_until.is_none_or(|until| until <= now) {
                extra = usage.reserve_size();
                usage.refilling_until = Some(now + self.window(account) / PARTS_OF_WINDOW);
            }
        }
        let is_new_key = extra == 0 && self.local.debt(account.key, now) <= self.local.interval();
        Plan::Ask { wanted: 1 + extra, is_new_key }
    }

    /// Takes in the answer to a question for `wanted` requests. If the request was refused, its charge to `local`
    /// must have been refunded.
    pub fn learn(&self, account: Account, wanted: u32, answer: StoreAnswer, asked_at: Instant) {
        let window = self.window(account);
        let mut shard = self.shard(account);
        let usage = shard.entry(account, asked_at);
        if wanted > 1 {
            usage.refilling_until = None;
        }
        if answer.granted > 0 {
            usage.admitted += 1;
            usage.reserve += answer.granted - 1;
        }
        if answer.granted < wanted && !self.wait(account, answer).is_zero() {
            usage.paused_until = asked_at + window / PARTS_OF_WINDOW;
        }
        // Requests from the reserve are charged to `local` when they come.
        let spent = answer.debt.saturating_sub(self.local.interval() * usage.reserve);
        drop(shard);
        self.local.raise_debt(account.key, spent, asked_at);
    }

    /// How long the store will refuse the account's next request.
    pub fn wait(&self, account: Account, answer: StoreAnswer) -> Duration {
        answer.debt.saturating_sub(self.local.interval() * (account.burst - 1))
    }

    /// Takes back the payment for a request that another limit has refused. Returns whether the caller must return
    /// it to the store. If not, it has gone to the reserve.
    pub fn refund(&self, account: Account, is_from_store: bool) -> bool {
        let mut shard = self.shard(account);
        let Some(usage) = shard.accounts.get_mut(&account) else { return is_from_store };
        usage.admitted = usage.admitted.saturating_sub(1);
        usage.refunds += 1;
        let goes_to_store = is_from_store && usage.refunds <= STORE_REFUNDS_A_WINDOW;
        usage.reserve += u32::from(!goes_to_store);
        goes_to_store
    }

    fn window(&self, account: Account) -> Duration {
        MAX_WINDOW.min(self.local.interval() * account.burst)
    }

    fn shard(&self, account: Account) -> MutexGuard<'_, Shard> {
        self.shards[account.key.shard()].lock()
    }
}

impl Shard {
    fn entry(&mut self, account: Account, now: Instant) -> &mut Usage {
        if self.accounts.len() >= self.sweep_at_size {
            self.accounts.retain(|_, usage| now < usage.window_start + 2 * MAX_WINDOW);
            self.sweep_at_size = MIN_SWEEP_SIZE.max(2 * self.accounts.len());
            self.accounts.shrink_to(self.sweep_at_size);
        }
        self.accounts.entry(account).or_insert_with(|| Usage::new(now))
    }
}

impl Usage {
    fn new(now: Instant) -> Self {
        Self {
            window_start: now,
            admitted: 0,
            admitted_in_last_window: 0,
            refunds: 0,
            reserve: 0,
            paused_until: now,
            refilling_until: None,
        }
    }

    fn reserve_size(&self) -> u32 {
        self.admitted.max(self.admitted_in_last_window) / PARTS_OF_WINDOW
    }

    /// Starts a new window if one is due, and gives up the part of the reserve that the traffic no longer justifies.
    fn advance(&mut self, window: Duration, now: Instant) {
        let age = now.saturating_duration_since(self.window_start);
        if age >= 2 * window {
            *self = Self::new(now);
        } else if age >= window {
            *self = Self {
                admitted_in_last_window: self.admitted,
                reserve: self.reserve.min(self.reserve_size() + self.refunds),
                paused_until: self.paused_until,
                ..Self::new(now)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Gateways with one key, and a plain local limit in the role of their store.
    struct Fleet {
        gateways: Vec<SharedCounts>,
        store: RateCounts,
        account: Account,
        questions: u32,
    }

    impl Fleet {
        fn new(size: usize, per_second: f64, burst: u32) -> Self {
            Self {
                gateways: (0..size).map(|_| SharedCounts::new(per_second, String::new())).collect(),
                store: RateCounts::new(per_second),
                account: Account { key: KeyDigest::numbered(1), burst },
                questions: 0,
            }
        }

        fn admits(&mut self, gateway: usize, now: Instant) -> bool {
            let (counts, Account { key, burst }) = (&self.gateways[gateway], self.account);
            if counts.local.spend(key, burst, now).is_err() {
                return false;
            }
            let wanted = match counts.plan(self.account, now) {
                Plan::Reserved => return true,
                Plan::Paused(_) => {
                    counts.local.refund(key);
                    return false;
                }
                Plan::Ask { wanted, .. } => wanted,
            };
            self.questions += 1;
            let grants = (0..wanted).take_while(|_| self.store.spend(key, burst, now).is_ok());
            let granted = grants.count() as u32;
            if granted == 0 {
                counts.local.refund(key);
            }
            let answer = StoreAnswer { granted, debt: self.store.debt(key, now) };
            counts.learn(self.account, wanted, answer, now);
            granted > 0
        }
    }

    /// Offers a key requests for 3 s. Returns how many the fleet admits, how many one gateway alone would, and how
    /// many questions the store gets. Low-numbered gateways get most, and the busiest changes every half second.
    fn offer(size: usize, per_second: u32, burst: u32, offered_a_second: u32) -> [u32; 3] {
        let mut fleet = Fleet::new(size, per_second.into(), burst);
        let alone = RateCounts::new(per_second.into());
        let (start, mut random) = (Instant::now(), StdRng::seed_from_u64(1));
        let (mut admitted, mut expected) = (0, 0);
        for number in 0..3 * offered_a_second {
            let elapsed = Duration::from_secs(number.into()) / offered_a_second;
            let skewed = (random.random::<f64>().powi(4) * size as f64) as usize;
            let gateway = (skewed + elapsed.as_millis() as usize / 500) % size;
            admitted += u32::from(fleet.admits(gateway, start + elapsed));
            expected += u32::from(alone.spend(fleet.account.key, burst, start + elapsed).is_ok());
        }
        [admitted, expected, fleet.questions]
    }

    #[test]
    fn a_fleet_admits_what_one_gateway_would_within_a_twentieth() {
        for size in [1, 3, 100] {
            for (per_second, burst) in
                [(1, 5), (5, 1), (100, 100), (10, 500), (2000, 20), (2000, 2000)]
            {
                for offered in [per_second * 9 / 10 + 1, per_second * 2, 8000] {
                    let [admitted, expected, _] = offer(size, per_second, burst, offered);
                    assert!(
                        admitted.abs_diff(expected) <= expected / 20,
                        "{size} gateways, {per_second}/s, burst {burst}, {offered} offered: {admitted} for {expected}"
                    );
                }
            }
        }
    }

    #[test]
    fn neither_a_busy_key_nor_a_refused_one_asks_often() {
        for (per_second, most_questions) in [(5, 100), (5_000, 1_000), (100_000, 1_000)] {
            let [.., questions] = offer(3, per_second, per_second, 20_000);
            assert!(questions < most_questions, "{per_second}/s: {questions}");
        }
    }

    #[test]
    fn a_flood_of_refunds_stays_at_the_gateway() {
        let (mut fleet, start) = (Fleet::new(1, 0.001, 100), Instant::now());
        for millis in 0..5_000 {
            let questions = fleet.questions;
            assert!(fleet.admits(0, start + Duration::from_millis(millis)));
            fleet.gateways[0].local.refund(fleet.account.key);
            if fleet.gateways[0].refund(fleet.account, fleet.questions > questions) {
                fleet.store.refund(fleet.account.key);
            }
        }
        assert_eq!(fleet.questions, STORE_REFUNDS_A_WINDOW + 1);
    }

    #[test]
    fn idle_keys_are_forgotten() {
        let (counts, start) = (SharedCounts::new(1.0, String::new()), Instant::now());
        for number in 0..10_000 {
            let account = Account { key: KeyDigest::numbered(number * SHARDS as u64), burst: 1 };
            let answer = StoreAnswer { granted: 1, debt: Duration::from_secs(1) };
            counts.learn(account, 1, answer, start + Duration::from_millis(number * 10));
        }
        assert!(counts.shards[0].lock().accounts.len() <= 400);
    }
}
