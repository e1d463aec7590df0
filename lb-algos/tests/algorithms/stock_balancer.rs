//! The selectors inside Pingora's own `LoadBalancer`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;
use lb_algos::pingora::{AdaptiveFeedback, Offers, RalbFeedback};
use lb_algos::ralb::Outcome;
use lb_algos::{Adaptive, Ralb, Swrr, Vnswrr};
use pingora_load_balancing::discovery::Static;
use pingora_load_balancing::selection::{BackendIter, BackendSelection};
use pingora_load_balancing::{Backend, Backends, LoadBalancer};

use crate::tally;

fn backend(index: usize, weight: usize) -> Backend {
    Backend::new_with_weight(&format!("127.0.0.1:{}", 9000 + index), weight).unwrap()
}

fn set(weights: &[usize]) -> BTreeSet<Backend> {
    weights.iter().enumerate().map(|(index, &weight)| backend(index, weight)).collect()
}

fn index_of(backend: &Backend) -> usize {
    usize::from(backend.addr.as_inet().unwrap().port() - 9000)
}

fn balancer<S: BackendSelection<Iter = Offers> + 'static>(weights: &[usize]) -> LoadBalancer<S> {
    let balancer = LoadBalancer::from_backends(Backends::new(Static::new(set(weights))));
    block_on(balancer.update()).unwrap();
    balancer
}

fn keeps_the_contract<S: BackendSelection<Iter = Offers> + 'static>() {
    assert_eq!(balancer::<S>(&[]).select(b"", 9), None);
    assert_eq!(balancer::<S>(&[0, 0]).select(b"", 9), None);

    let mut offers = Arc::new(S::build(&set(&[usize::MAX, 0, 1, usize::MAX / 2]))).iter(b"");
    assert_eq!(tally(std::iter::from_fn(|| offers.next().map(index_of)), 4), [1, 0, 1, 1]);

    let lopsided = balancer::<S>(&[60_000, 1]);
    lopsided.backends().set_enable(&backend(0, 60_000), false);
    assert!((0..100).all(|_| lopsided.select(b"", 2) == Some(backend(1, 1))));

    let one_dead = balancer::<S>(&[1; 4]);
    one_dead.backends().set_enable(&backend(1, 1), false);
    let counts = tally((0..300).map(|_| index_of(&one_dead.select(b"", 4).unwrap())), 4);
    assert!([0, 2, 3].iter().all(|&index| counts[index].abs_diff(100) <= 3), "{counts:?}");
}

#[test]
fn every_selector_keeps_the_contract() {
    keeps_the_contract::<Swrr>();
    keeps_the_contract::<Vnswrr>();
    keeps_the_contract::<Ralb>();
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
