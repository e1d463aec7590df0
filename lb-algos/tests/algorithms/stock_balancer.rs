//! The selectors inside Pingora's own `LoadBalancer`.

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use lb_algos::pingora::{
    AdaptiveFeedback, FromBackends, LoadFeedback, Offers, RalbFeedback, Selection,
};
use lb_algos::ralb::Outcome;
use lb_algos::{
    Adaptive, Admission, ConsistentHash, Latency, LeastConn, Pick, Ralb, Random, RoundRobin,
    Selector, Swrr, Vnswrr,
};
use pingora_load_balancing::discovery::Static;
use pingora_load_balancing::selection::{BackendIter, BackendSelection};
use pingora_load_balancing::{Backend, Backends, LoadBalancer};

use crate::{rng, tally};

fn backend(index: usize, weight: usize) -> Backend {
    Backend::new_with_weight(&format!("127.0.0.1:{}", 9000 + index), weight).unwrap()
}

fn set(weights: &[usize]) -> BTreeSet<Backend> {
    weights.iter().enumerate().map(|(index, &weight)| backend(index, weight)).collect()
}

fn index_of(backend: &Backend) -> usize {
    usize::from(backend.addr.as_inet().unwrap().port() - 9000)
}

fn configured<S>(weights: &[usize], config: Option<S::Config>) -> LoadBalancer<S>
where
    S: BackendSelection<Iter = Offers> + 'static,
{
    let backends = Backends::new(Static::new(set(weights)));
    let balancer = LoadBalancer::from_backends_with_config(backends, config);
    block_on(balancer.update()).unwrap();
    balancer
}

fn balancer<S: BackendSelection<Iter = Offers> + 'static>(weights: &[usize]) -> LoadBalancer<S> {
    configured(weights, None)
}

/// How many of 3,000 selects without a key go to each of three backends.
fn shares<S: BackendSelection<Iter = Offers> + 'static>(balancer: &LoadBalancer<S>) -> Vec<u32> {
    tally((0..3_000).map(|_| index_of(&balancer.select(b"", 3).unwrap())), 3)
}

/// `tolerance` is how far a backend may be from its 1,000 requests while a neighbour is dead.
fn keeps_the_contract<S>(tolerance: u32)
where
    S: BackendSelection<Iter = Offers, Config: Default> + 'static,
{
    let balancer = |weights: &[usize]| configured::<S>(weights, Some(S::Config::default()));
    assert_eq!(balancer(&[]).select(b"", 9), None);
    assert_eq!(balancer(&[0, 0]).select(b"", 9), None);

    let extremes = set(&[usize::MAX, 0, 1, usize::MAX / 2]);
    let mut offers = Arc::new(S::build_with_config(&extremes, &S::Config::default())).iter(b"key");
    assert_eq!(tally(std::iter::from_fn(|| offers.next().map(index_of)), 4), [1, 0, 1, 1]);

    let lopsided = balancer(&[60_000, 1]);
    lopsided.backends().set_enable(&backend(0, 60_000), false);
    assert!((0..100).all(|_| lopsided.select(b"", 2) == Some(backend(1, 1))));

    let one_dead = balancer(&[1; 4]);
    one_dead.backends().set_enable(&backend(1, 1), false);
    let counts = tally((0..3_000).map(|_| index_of(&one_dead.select(b"", 4).unwrap())), 4);
    let is_fair = |&index: &usize| counts[index].abs_diff(1_000) <= tolerance;
    assert!([0, 2, 3].iter().all(is_fair), "{counts:?}");
}

#[test]
fn every_selector_keeps_the_contract() {
    keeps_the_contract::<Swrr>(1);
    keeps_the_contract::<Vnswrr>(1);
    keeps_the_contract::<Ralb>(10);
    keeps_the_contract::<Adaptive>(10);
    keeps_the_contract::<Selection<Vnswrr>>(1);
    keeps_the_contract::<Selection<RoundRobin>>(1);
    // These draw at random, with a standard deviation of 26.
    keeps_the_contract::<Selection<Random>>(200);
    keeps_the_contract::<Selection<LeastConn>>(200);
    keeps_the_contract::<Selection<Latency>>(200);
    keeps_the_contract::<Selection<ConsistentHash>>(200);
}

#[test]
fn a_selector_that_needs_feedback_refuses_to_start_without_it() {
    fn refuses<S: BackendSelection<Iter = Offers> + 'static>(feedback: &str) {
        let start =
            || drop(LoadBalancer::<S>::from_backends(Backends::new(Static::new(set(&[1])))));
        let message = catch_unwind(start).unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains(feedback), "{message}");
        assert!(message.contains("from_backends_with_config"), "{message}");
    }
    refuses::<Ralb>("RalbFeedback");
    refuses::<Selection<Ralb>>("RalbFeedback");
    refuses::<Adaptive>("AdaptiveFeedback");
    refuses::<Selection<LeastConn>>("LoadFeedback");
    refuses::<Selection<Latency>>("LoadFeedback");
}

#[test]
fn a_key_lands_where_the_selector_alone_puts_it() {
    let alone = ConsistentHash::new((0..5).map(|index| (format!("127.0.0.1:{}", 9000 + index), 1)));
    let balancer = balancer::<Selection<ConsistentHash>>(&[1; 5]);
    balancer.backends().set_enable(&backend(2, 1), false);
    let fleet = |index| if index == 2 { Admission::Refused } else { Admission::Full };
    for key in (0..500_u32).map(u32::to_be_bytes) {
        let expected = alone.pick(Pick::first(&fleet, &mut rng(0)).with_key(&key));
        assert_eq!(balancer.select(&key, 5).as_ref().map(index_of), expected);
    }
}

#[test]
fn latency_turns_away_from_a_slow_backend() {
    let feedback = LoadFeedback::default();
    let balancer = configured::<Selection<Latency>>(&[1; 3], Some(feedback.clone()));
    let report = |index, outcome, millis| {
        let request = feedback.begin(&backend(index, 1)).unwrap();
        request.end(outcome, Duration::from_millis(millis), Duration::ZERO);
    };
    report(0, Outcome::Served, 200);
    report(1, Outcome::Served, 10);
    report(2, Outcome::Served, 10);
    report(2, Outcome::Abandoned, 5_000);
    let counts = shares(&balancer);
    assert!(counts[0] < 250 && counts[2] > 1_200, "{counts:?}");
}

/// An outsider's selector: the backend with the fewest requests in flight, the earliest on a tie.
struct Emptiest(Random);

impl Selector for Emptiest {
    fn weighted(&self) -> &[u32] {
        self.0.weighted()
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        let indexes = self.weighted().iter().map(|&index| index as usize);
        indexes.min_by_key(|&index| pick.fleet().in_flight(index))
    }
}

impl FromBackends for Emptiest {
    type Config = LoadFeedback;

    fn from_backends(_: &[Backend], weights: &[u32], _: &LoadFeedback) -> Self {
        Self(Random::new(weights))
    }
}

#[test]
fn an_outsiders_selector_sees_requests_in_flight() {
    let feedback = LoadFeedback::default();
    let balancer = configured::<Selection<Emptiest>>(&[1; 3], Some(feedback.clone()));
    let first = feedback.begin(&backend(0, 1));
    let _second = feedback.begin(&backend(1, 1));
    assert_eq!(shares(&balancer), [0, 0, 3_000]);
    drop(first);
    assert_eq!(shares(&balancer), [3_000, 0, 0]);

    // The selector proposes only the dead backend, and the others are still found.
    balancer.backends().set_enable(&backend(0, 1), false);
    assert_eq!(shares(&balancer)[0], 0);
}

#[test]
fn requests_in_flight_still_count_when_the_set_changes() {
    let feedback = LoadFeedback::default();
    let build =
        |weights| Arc::new(Selection::<Emptiest>::build_with_config(&set(weights), &feedback));
    build(&[1, 1, 1]);
    let request = feedback.begin(&backend(0, 1));
    let changed = build(&[2, 2]);
    assert_eq!(changed.iter(b"").next().map(index_of), Some(1));
    drop(request);
    assert_eq!(changed.iter(b"").next().map(index_of), Some(0));
    assert!(feedback.begin(&backend(2, 1)).is_none());
}

#[test]
fn swrr_gives_nginxs_order() {
    let balancer = balancer::<Swrr>(&[5, 1, 1]);
    let order: Vec<_> = (0..7).map(|_| index_of(&balancer.select(b"", 3).unwrap())).collect();
    assert_eq!(order, [0, 0, 1, 0, 2, 0, 0]);
}

#[test]
fn ralb_keeps_what_it_learned_when_the_set_changes() {
    let feedback = RalbFeedback::default();
    Ralb::build_with_config(&set(&[1, 1]), &feedback);
    for _ in 0..20 {
        feedback.report_cpu(&backend(0, 1), 0.9);
        feedback.report_cpu(&backend(1, 1), 0.1);
        feedback.update(|_| true);
    }
    let grown = Arc::new(Ralb::build_with_config(&set(&[1, 1, 1]), &feedback));
    let counts = tally((0..3_000).map(|_| index_of(grown.iter(b"").next().unwrap())), 3);
    assert!(counts[0].abs_diff(400) < 20 && counts[2].abs_diff(1_000) < 20, "{counts:?}");
}

#[test]
fn adaptive_keeps_what_it_learned_when_the_set_changes() {
    let feedback = AdaptiveFeedback::default();
    Adaptive::build_with_config(&set(&[1, 1]), &feedback);
    for _ in 0..20 {
        for (index, millis) in [(0, 200), (1, 10)] {
            let request = feedback.begin(&backend(index, 1)).unwrap();
            request.end(Outcome::Served, Duration::from_millis(millis), 0);
        }
    }
    let grown = Arc::new(Adaptive::build_with_config(&set(&[2, 2, 2]), &feedback));
    let counts = tally((0..3_000).map(|_| index_of(grown.iter(b"").next().unwrap())), 3);
    // A selector that had forgotten would give each 1,000.
    assert!(counts[0] < 100, "{counts:?}");
}
