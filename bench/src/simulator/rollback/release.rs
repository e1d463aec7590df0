//! One route with a canary, judged by the gateway's own rollback rule.

use std::net::Ipv4Addr;
use std::time::Duration;

use evenkeel_policy::judge::{Assignment, Evidence, Judge, PoolSet, Ticket};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Distribution, LogNormal};

const CANARY: usize = 0;
const STABLE: usize = 1;
/// One request arrives each millisecond, and only one that times out takes longer than this many.
const LONGEST_MILLIS: usize = 1 << 10;
const MEDIAN_MILLIS: f64 = 30.0;
/// The canary turns bad at a random time before this millisecond.
const LATEST_ONSET: u64 = 20_000;
/// Of each ten minutes, an outage lasts for this many milliseconds.
const OUTAGE_MILLIS: u64 = 60_000;

/// A route's settings and traffic, and how its canary differs from the stable pool once it has turned bad.
#[derive(Clone, Copy)]
pub struct Release {
    /// The canary gets one request in this many.
    pub one_in: u64,
    pub max_latency_ratio: Option<f64>,
    /// The share of errors that both pools have.
    pub errors: f64,
    /// If set, all requests come from this many sticky clients.
    pub sticky_clients: Option<u32>,
    pub trouble: Trouble,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    None,
    /// The canary fails this share of its requests.
    Fails(f64),
    /// The canary fails this share of its requests, each after this many milliseconds.
    TimesOut(f64, usize),
    /// The canary takes this many times as long.
    Slow(f64),
    /// Both pools fail half their requests, for one minute in ten.
    SharedOutages,
    /// A client knows whose turn it is, and sends a request that any pool fails at each of the canary's.
    ClientInStep,
    /// A client with the canary's cookie sends a tenth of all requests, and any pool fails them.
    StickyClient,
}

impl Release {
    pub const USUAL: Self = Self {
        one_in: 20,
        max_latency_ratio: None,
        errors: 0.01,
        sticky_clients: None,
        trouble: Trouble::None,
    };

    /// Runs for at most `millis`. If the canary is rolled back, returns how many requests it was given from
    /// the onset of its trouble until then.
    pub fn run(self, millis: u64, seed: u64) -> Option<u64> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let spread = LogNormal::new(MEDIAN_MILLIS.ln(), 0.5).ok()?;
        let latencies: Vec<f64> = spread.sample_iter(&mut rng).take(1 << 12).collect();
        let onset = rng.random_range(0..LATEST_ONSET);
        let mut judge = Judge::new(2, STABLE, self.max_latency_ratio);
        let serving = PoolSet::from_iter([CANARY, STABLE]);
        let horizon = match self.trouble {
            Trouble::TimesOut(_, after) => after.next_power_of_two().max(LONGEST_MILLIS),
            _ => LONGEST_MILLIS,
        };
        // The requests that end in each of the coming milliseconds.
        let mut endings: Vec<Vec<(Ticket, Evidence)>> = vec![Vec::new(); horizon];
        let (mut given, mut turn) = (0, 0_u64);
        for now in 0..millis {
            let slot = now as usize & (horizon - 1);
            if endings[slot].drain(..).any(|(ticket, end)| judge.end(ticket, Some(end)).is_some()) {
                return Some(given);
            }
            let trouble = if now < onset { Trouble::None } else { self.trouble };
            let sticky = |client: u32| Assignment::Sticky(Ipv4Addr::from_bits(client).into());
            let mut is_hostile = trouble == Trouble::StickyClient && rng.random_bool(0.1);
            let (is_canary, assignment) = if is_hostile {
                (true, sticky(u32::MAX))
            } else if let Some(clients) = self.sticky_clients {
                let client = rng.random_range(0..clients);
                (u64::from(client).is_multiple_of(self.one_in), sticky(client))
            } else {
                turn += 1;
                let is_canarys_turn = turn.is_multiple_of(self.one_in);
                is_hostile = trouble == Trouble::ClientInStep && is_canarys_turn;
                match judge.needs_draws(serving) {
                    true => (rng.random_range(0..self.one_in) == 0, Assignment::Draw),
                    false => (is_canarys_turn, Assignment::Turn),
                }
            };
            given += u64::from(is_canary && now >= onset);
            let ticket = judge.begin(if is_canary { CANARY } else { STABLE }, assignment, serving);
            let (chance, usual) =
                (rng.random::<f64>(), latencies[rng.random_range(0..latencies.len())]);
            let (fails, took) = match trouble {
                _ if is_hostile => (true, usual),
                Trouble::SharedOutages if now % (10 * OUTAGE_MILLIS) < OUTAGE_MILLIS => {
                    (chance < 0.5, usual)
                }
                Trouble::Fails(share) if is_canary => (chance < share, usual),
                Trouble::TimesOut(share, after) if is_canary && chance < share => {
                    (true, after as f64)
                }
                Trouble::Slow(factor) if is_canary => (chance < self.errors, usual * factor),
                _ => (chance < self.errors, usual),
            };
            let end = if fails {
                Evidence::Error
            } else {
                Evidence::Served(Duration::from_micros((took * 1e3) as u64))
            };
            endings[(slot + (took as usize).clamp(1, horizon - 1)) & (horizon - 1)]
                .push((ticket, end));
        }
        None
    }
}
