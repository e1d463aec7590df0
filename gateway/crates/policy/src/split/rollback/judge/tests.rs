use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::*;

const CANARY: usize = 0;
const STABLE: usize = 1;
const SERVED: Evidence = Evidence::Served(Duration::from_millis(10));

/// A 5% canary beside a stable pool.
struct Release {
    judge: Judge,
    serving: PoolSet,
    turn: u32,
    rng: SmallRng,
}

impl Release {
    fn new() -> Self {
        let (judge, serving) = (Judge::new(2, STABLE, None), PoolSet::from_iter([CANARY, STABLE]));
        Self { judge, serving, turn: 0, rng: SmallRng::seed_from_u64(1) }
    }

    fn begin(&mut self) -> Ticket {
        self.turn += 1;
        let (is_canary, assignment) = match self.judge.needs_draws(self.serving) {
            true => (self.rng.random_bool(0.05), Assignment::Draw),
            false => (self.turn.is_multiple_of(20), Assignment::Turn),
        };
        let is_canary =
            is_canary && self.serving.contains(CANARY) || !self.serving.contains(STABLE);
        self.judge.begin(if is_canary { CANARY } else { STABLE }, assignment, self.serving)
    }

    /// Sends requests that each pool fails with its own chance. Returns the first finding.
    fn send(&mut self, requests: u32, failing: [f64; 2]) -> Option<Finding> {
        (0..requests).find_map(|_| {
            let ticket = self.begin();
            let fails = self.rng.random_bool(failing[ticket.pool]);
            self.judge.end(ticket, Some(if fails { Evidence::Error } else { SERVED }))
        })
    }
}

#[test]
fn a_long_good_record_does_not_hide_a_canary_that_turns_bad() {
    let mut release = Release::new();
    assert_eq!(release.send(200_000, [0.01; 2]), None);
    let finding = release.send(2_000, [1.0 / 3.0, 0.01]).unwrap();
    assert!(finding.pool.value > 0.15 && finding.baseline.value < 0.03, "{finding:?}");
}

#[test]
fn a_few_errors_or_slightly_more_of_them_decide_nothing() {
    assert_eq!(Release::new().send(120, [1.0, 0.0]), None);
    assert_eq!(Release::new().send(200_000, [0.13, 0.1]), None);
    assert_eq!(Release::new().send(200_000, [0.004, 0.0]), None);
}

#[test]
fn the_time_for_which_an_outage_takes_one_pool_out_counts_for_neither() {
    for left in [CANARY, STABLE] {
        let mut release = Release::new();
        release.send(60, [1.0, 0.0]);
        assert!(release.judge.needs_draws(release.serving));
        assert_eq!(release.send(1_000, [1.0; 2]), None);
        let both = std::mem::replace(&mut release.serving, PoolSet::from_iter([left]));
        assert_eq!(release.send(50_000, [1.0, 0.0]), None);
        release.serving = both;
        assert_eq!(release.send(1_000, [1.0; 2]).or(release.send(50_000, [0.0; 2])), None);
    }
}

#[test]
fn a_baseline_that_hangs_is_no_better_than_a_canary_that_fails_at_once() {
    let mut release = Release::new();
    for _ in 0..20_000 {
        let (ticket, needs_database) = (release.begin(), release.rng.random_bool(0.5));
        match (needs_database, ticket.pool) {
            (true, STABLE) => {}
            (true, _) => assert_eq!(release.judge.end(ticket, Some(Evidence::Error)), None),
            (false, _) => assert_eq!(release.judge.end(ticket, Some(SERVED)), None),
        }
    }
}

#[test]
fn errors_that_come_after_a_long_timeout_are_awaited() {
    let mut release = Release::new();
    release.send(60, [1.0, 0.0]);
    let mut hanging = Vec::new();
    for _ in 0..30_000 {
        let ticket = release.begin();
        if ticket.pool == CANARY && release.rng.random_bool(0.3) {
            hanging.push(ticket);
        } else {
            release.judge.end(ticket, Some(SERVED));
        }
    }
    let mut timeouts =
        hanging.into_iter().map(|ticket| release.judge.end(ticket, Some(Evidence::Error)));
    assert!(timeouts.any(|finding| finding.is_some()));
}

#[test]
fn one_subscribers_many_addresses_are_one_sticky_client() {
    let findings = |address: fn(u16) -> Ipv6Addr| {
        let Release { mut judge, serving, .. } = Release::new();
        let mut send = |pool, client: Ipv6Addr, evidence| {
            let ticket = judge.begin(pool, Assignment::Sticky(client.into()), serving);
            judge.end(ticket, Some(evidence))
        };
        let each = (0..500).map(|n| {
            send(STABLE, Ipv6Addr::new(0x2001, 0xdb8, n, 0, 0, 0, 0, 1), SERVED);
            send(CANARY, address(n), Evidence::Error)
        });
        each.flatten().count()
    };
    assert_eq!(findings(|n| Ipv6Addr::new(0x3fff, 0, 0, n, 0, 0, 0, n)), 0);
    assert!(findings(|n| Ipv6Addr::new(0x3fff, 0, n, 0, 0, 0, 0, 1)) > 0);
}

#[test]
fn requests_from_before_a_change_of_shares_do_not_count() {
    let mut release = Release::new();
    release.send(60, [1.0, 0.0]);
    let tickets: Vec<_> = (0..2_000).map(|_| release.begin()).collect();
    release.judge.restart();
    for ticket in tickets {
        let evidence = if ticket.pool == CANARY { Evidence::Error } else { SERVED };
        assert_eq!(release.judge.end(ticket, Some(evidence)), None);
    }
    assert!(!release.judge.needs_draws(release.serving));
}
