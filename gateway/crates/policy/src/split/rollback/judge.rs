//! The rule that decides a rollback.
//!
//! Each pool is compared with the baseline on the same route, at the same time, and only while both can
//! serve. So an outage that they share singles out neither.
//!
//! That holds only if no client can choose the pool that its bad requests meet. A client can do so in two
//! ways. It can send them in step with the split's turns, so a suspicion is first confirmed in a trial, during
//! which pools are drawn at random. Or it can present a sticky cookie, so sticky clients are compared apart,
//! and each counts once however much it sends.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use super::comparison::{Comparison, Tally, Threshold};
use super::finding::{Finding, Unit};

/// What begins a trial. A needless trial costs only the exact order of the turns.
const SUSPICION: Threshold = Threshold { bad: 2, surprise: 3.5 };
/// What decides a trial: a chance of about one in ten million.
const PROOF: Threshold = Threshold { bad: 10, surprise: 16.1 };
/// What decides among sticky clients. They are compared all the time, with no suspicion to come first, so
/// the chance must be ten times smaller. A small site has few clients on its canary, so fewer need fail.
const STICKY_PROOF: Threshold = Threshold { bad: 5, surprise: 18.4 };
/// After this many requests at each of the two pools, a comparison that shows nothing starts afresh. A
/// long good record would otherwise hide a pool that has just turned bad.
const ROUND: u64 = 100;
/// Besides at each of its errors, a pool is judged after this many of its requests.
const JUDGE_EVERY: u64 = 5;
/// The most sticky clients that one comparison remembers.
const MAX_CLIENTS: usize = 10_000;
/// One subscriber can have a whole IPv6 network with this prefix length.
const IPV6_PREFIX: u32 = 48;

/// Some of a split's pools, by index. A split has at most 100.
#[derive(Clone, Copy, Default)]
pub struct PoolSet(u128);

/// How a request came to its pool.
#[derive(Clone, Copy)]
pub enum Assignment {
    Turn,
    /// By a random draw, which [`Judge::needs_draws`] has asked for.
    Draw,
    /// By this client's cookie, or by the connection on which it has signed in.
    Sticky(IpAddr),
}

/// What a request says of its pool.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// The pool served the request, and its backend took this long.
    Served(Duration),
    Error,
}

/// A request that the judge has been told of, to be handed back at the request's end.
#[derive(Clone, Copy)]
pub struct Ticket {
    pool: usize,
    assignment: Assignment,
    /// The pools whose comparisons the request is part of.
    compared: PoolSet,
    /// The request's place in the order in which requests began.
    number: u64,
}

/// Compares each pool of one split with the baseline. Its cost for a request grows with the split's pools.
pub struct Judge {
    baseline: usize,
    max_latency_ratio: Option<f64>,
    /// One for each pool. The baseline's is never used.
    cases: Vec<Case>,
    next_number: u64,
    /// Requests with a lower number began under other shares, and do not count.
    first_number: u64,
}

/// All that is known of one pool beside the baseline.
#[derive(Default)]
struct Case {
    /// The latest requests that were not sticky. They can only raise a suspicion.
    latest: Comparison,
    trial: Option<Trial>,
    sticky: StickyClients,
}

/// The requests that have been drawn at random since a suspicion.
struct Trial {
    first_number: u64,
    comparison: Comparison,
    /// The count of requests at which the pool is next cleared, unless it still looks worse.
    next_review: u64,
}

/// A comparison of clients: how many have met an error, and how long the first request of each took.
#[derive(Default)]
struct StickyClients {
    comparison: Comparison,
    /// Whether each client has met an error, by its address and by whether it is at the baseline.
    has_failed: HashMap<(IpAddr, bool), bool>,
    /// The requests of this round, at the pool and at the baseline.
    requests: [u64; 2],
}

impl PoolSet {
    pub fn contains(self, pool: usize) -> bool {
        self.0 >> pool & 1 == 1
    }

    fn iter(self) -> impl Iterator<Item = usize> {
        (0..(u128::BITS - self.0.leading_zeros()) as usize).filter(move |&pool| self.contains(pool))
    }
}

impl FromIterator<usize> for PoolSet {
    fn from_iter<I: IntoIterator<Item = usize>>(pools: I) -> Self {
        Self(pools.into_iter().fold(0, |set, pool| set | 1 << pool))
    }
}

impl Judge {
    pub fn new(pools: usize, baseline: usize, max_latency_ratio: Option<f64>) -> Self {
        let cases = (0..pools).map(|_| Case::default()).collect();
        Self { baseline, max_latency_ratio, cases, next_number: 0, first_number: 0 }
    }

    /// Forgets all evidence, as it must when the shares change.
    pub fn restart(&mut self) {
        self.cases.fill_with(Case::default);
        self.first_number = self.next_number;
    }

    /// Whether the next request's pool must be drawn at random. `serving` holds the pools that get requests.
    pub fn needs_draws(&self, serving: PoolSet) -> bool {
        self.compared_with(self.baseline, serving)
            .iter()
            .any(|pool| self.cases[pool].trial.is_some())
    }

    pub fn begin(&mut self, pool: usize, assignment: Assignment, serving: PoolSet) -> Ticket {
        let compared = self.compared_with(pool, serving);
        let ticket = Ticket { pool, assignment, compared, number: self.next_number };
        self.next_number += 1;
        for case in compared.iter() {
            if let Some(trial) = self.cases[case].trial_of(&ticket) {
                trial.comparison.side(pool == self.baseline).begun += 1;
            }
        }
        ticket
    }

    /// Takes a request's end, and returns a finding if the request's pool is now to be rolled back. A request
    /// with no evidence, such as one that its client cancelled at once, is as if it had never begun.
    pub fn end(&mut self, ticket: Ticket, evidence: Option<Evidence>) -> Option<Finding> {
        if ticket.number < self.first_number {
            return None;
        }
        let (is_baseline, ratio) = (ticket.pool == self.baseline, self.max_latency_ratio);
        let mut finding = None;
        for case in ticket.compared.iter() {
            let case = &mut self.cases[case];
            let Some(evidence) = evidence else {
                if let Some(trial) = case.trial_of(&ticket) {
                    trial.comparison.side(is_baseline).begun -= 1;
                }
                continue;
            };
            let request = Ended { is_baseline, evidence, ratio };
            finding = match ticket.assignment {
                Assignment::Sticky(client) => case.sticky.count(client, request),
                _ if case.trial.is_some() => case.count_in_trial(&ticket, request),
                _ => {
                    case.count_latest(request, self.next_number);
                    None
                }
            };
        }
        finding
    }

    /// The pools whose comparisons a request to `pool` is part of.
    fn compared_with(&self, pool: usize, serving: PoolSet) -> PoolSet {
        if !serving.contains(self.baseline) {
            PoolSet::default()
        } else if pool == self.baseline {
            PoolSet(serving.0 & !(1 << pool))
        } else {
            PoolSet(serving.0 & 1 << pool)
        }
    }
}

/// A request that has ended, with the route's `max_latency_ratio`.
#[derive(Clone, Copy)]
struct Ended {
    is_baseline: bool,
    evidence: Evidence,
    ratio: Option<f64>,
}

impl Ended {
    fn add_to(self, tally: &mut Tally) {
        tally.ended += 1;
        match self.evidence {
            Evidence::Error => tally.errors += 1,
            Evidence::Served(took) if self.ratio.is_some() => tally.latencies.record(took),
            Evidence::Served(_) => {}
        }
    }

    /// Judges the pool, if that is due after this request.
    fn judge(self, comparison: &Comparison, threshold: Threshold, unit: Unit) -> Option<Finding> {
        let is_due = matches!(self.evidence, Evidence::Error)
            || comparison.pool.ended.is_multiple_of(JUDGE_EVERY);
        (!self.is_baseline && is_due).then(|| comparison.find(threshold, self.ratio, unit))?
    }
}

impl Case {
    /// The trial that this request is part of.
    fn trial_of(&mut self, ticket: &Ticket) -> Option<&mut Trial> {
        let is_drawn = matches!(ticket.assignment, Assignment::Draw);
        self.trial.as_mut().filter(|trial| is_drawn && ticket.number >= trial.first_number)
    }

    /// Requests count here when they end, so that an error which takes a minute to come still counts.
    fn count_latest(&mut self, request: Ended, next_number: u64) {
        let tally = self.latest.side(request.is_baseline);
        tally.begun += 1;
        request.add_to(tally);
        if request.judge(&self.latest, SUSPICION, Unit::Requests).is_some() {
            let comparison = Comparison::default();
            self.trial = Some(Trial { first_number: next_number, comparison, next_review: ROUND });
        }
        if self.trial.is_some() || self.latest.pool.ended.min(self.latest.baseline.ended) >= ROUND {
            self.latest = Comparison::default();
        }
    }

    fn count_in_trial(&mut self, ticket: &Ticket, request: Ended) -> Option<Finding> {
        let Trial { comparison, next_review, .. } = self.trial_of(ticket)?;
        request.add_to(comparison.side(request.is_baseline));
        let finding = request.judge(comparison, PROOF, Unit::Requests);
        if comparison.pool.ended.min(comparison.baseline.ended) >= *next_review {
            *next_review += ROUND;
            if !comparison.may_be_worse(request.ratio) {
                self.trial = None;
            }
        }
        finding
    }
}

impl StickyClients {
    fn count(&mut self, client: IpAddr, request: Ended) -> Option<Finding> {
        // Until the pool has a sticky client, the baseline's clients would be from another time.
        if request.is_baseline && self.has_failed.is_empty() {
            return None;
        }
        let is_error = matches!(request.evidence, Evidence::Error);
        let tally = self.comparison.side(request.is_baseline);
        let is_news = match self.has_failed.entry((subscriber(client), request.is_baseline)) {
            Entry::Vacant(place) => {
                place.insert(is_error);
                tally.begun += 1;
                request.add_to(tally);
                true
            }
            Entry::Occupied(mut has_failed) => {
                let is_first_error = is_error && !has_failed.insert(true);
                tally.errors += u64::from(is_first_error);
                is_first_error
            }
        };
        let finding =
            is_news.then(|| request.judge(&self.comparison, STICKY_PROOF, Unit::StickyClients));
        self.requests[usize::from(request.is_baseline)] += 1;
        let is_round_over = self.requests.iter().all(|&count| count >= ROUND);
        if is_round_over {
            self.requests = [0; 2];
        }
        if self.has_failed.len() >= MAX_CLIENTS
            || (is_round_over && !self.comparison.may_be_worse(request.ratio))
        {
            *self = Self::default();
        }
        finding.flatten()
    }
}

/// The part of an address that one subscriber cannot vary.
fn subscriber(client: IpAddr) -> IpAddr {
    match client.to_canonical() {
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() & !(u128::MAX >> IPV6_PREFIX)).into(),
        ip => ip,
    }
}

#[cfg(test)]
mod tests;
