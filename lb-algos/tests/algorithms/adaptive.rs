//! `Adaptive` against backends that answer at once. The simulator in `bench` has the queues.

use std::sync::Arc;
use std::time::Duration;

use lb_algos::ralb::Outcome::{self, Failed, Served};
use lb_algos::{Adaptive, Admission, Fleet, Pick, Selector};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const SECOND: Duration = Duration::from_secs(1);

struct Pool {
    selector: Adaptive,
    rng: SmallRng,
}

impl Pool {
    fn new() -> Self {
        let mut rng = SmallRng::seed_from_u64(1);
        Self { selector: Adaptive::new(&[1; 10], &mut rng), rng }
    }

    /// Each backend's share in percent, at 200 requests a second. `answer` is given a backend and a class.
    /// One request in a hundred is of class 1.
    fn run_in(
        &mut self,
        fleet: &dyn Fleet,
        seconds: u32,
        answer: impl Fn(usize, u64) -> (Outcome, f64),
    ) -> [f64; 10] {
        let mut shares = [0.0; 10];
        for _ in 0..seconds {
            for _ in 0..200 {
                let index = self.selector.pick(Pick::first(fleet, &mut self.rng)).unwrap();
                let class = self.rng.random_bool(0.01).into();
                let (outcome, milliseconds) = answer(index, class);
                let latency = SECOND.mul_f64(milliseconds / 1e3 * self.rng.random_range(0.7..1.3));
                self.selector.begin(index).unwrap().end(outcome, latency, class);
                shares[index] += 0.5 / f64::from(seconds);
            }
            self.selector.update(SECOND, &mut self.rng);
        }
        shares
    }

    fn run(&mut self, seconds: u32, answer: impl Fn(usize, u64) -> (Outcome, f64)) -> [f64; 10] {
        self.run_in(&|_| Admission::Full, seconds, answer)
    }
}

fn sound(_: usize, _: u64) -> (Outcome, f64) {
    (Served, 20.0)
}

#[track_caller]
fn assert_even(shares: [f64; 10]) {
    assert!(shares.iter().all(|share| (7.0..13.0).contains(share)), "{shares:?}");
}

#[test]
fn a_slow_or_failing_backend_is_avoided_but_tried_and_regains_its_share() {
    for fault in [(Served, 220.0), (Failed, 0.1)] {
        let (mut pool, faulty) =
            (Pool::new(), |index, _| if index == 3 { fault } else { (Served, 20.0) });
        pool.run(5, faulty);
        let share = pool.run(30, faulty)[3];
        assert!(share > 0.0 && share < 0.5, "{fault:?}: {share}");
        pool.run(15, sound);
        assert_even(pool.run(5, sound));
    }
}

#[test]
fn a_long_fault_is_forgotten_within_seconds() {
    let mut pool = Pool::new();
    pool.run(60, |index, _| (Served, if index == 3 { 500.0 } else { 20.0 }));
    pool.run(8, sound);
    assert_even(pool.run(3, sound));
}

#[test]
fn when_most_backends_fail_the_rest_get_the_requests() {
    let (mut pool, answer) =
        (Pool::new(), |index, _| if index < 8 { (Failed, 0.1) } else { (Served, 20.0) });
    let shares = pool.run(20, answer);
    assert!(shares[8] + shares[9] > 95.0, "{shares:?}");
}

#[test]
fn a_slow_route_does_not_condemn_the_backend_that_drew_it() {
    let (mut pool, answer) =
        (Pool::new(), |_, class| (Served, if class == 1 { 5_000.0 } else { 20.0 }));
    (0..20).for_each(|_| assert_even(pool.run(1, answer)));
}

#[test]
fn long_polls_starve_nobody_and_hide_no_hung_backend() {
    let mut pool = Pool::new();
    pool.run(1, sound);
    let polls = (1..10).flat_map(|index| [index].repeat(25 + index));
    let _polls: Vec<_> = polls.map(|index| pool.selector.begin(index).unwrap()).collect();
    pool.run(30, sound);
    assert_even(pool.run(5, sound));
    let hung: Vec<_> = (0..5).map(|_| pool.selector.begin(0).unwrap()).collect();
    assert_eq!(pool.run(5, sound)[0], 0.0);
    drop(hung);
    assert_even(pool.run(5, sound));
}

#[test]
fn no_weight_protects_a_backend_that_fails_every_request() {
    let mut pool = Pool::new();
    pool.selector = Adaptive::new(&[10_000, 1], &mut pool.rng);
    let answer = |index, _| if index == 0 { (Failed, 0.1) } else { (Served, 20.0) };
    pool.run(5, answer);
    assert!(pool.run(10, answer)[0] < 3.0);
}

#[test]
fn a_backend_in_slow_start_gets_its_part_however_quick_it_is() {
    let fleet = |index| {
        [Admission::Share(0.2), Admission::Refused].get(index).copied().unwrap_or(Admission::Full)
    };
    let shares =
        Pool::new().run_in(&fleet, 20, |index, _| (Served, if index == 0 { 12.0 } else { 20.0 }));
    assert!((1.5..3.5).contains(&shares[0]) && shares[1] == 0.0, "{shares:?}");
}

#[test]
fn a_new_selector_knows_what_the_old_one_had_learned() {
    let mut pool = Pool::new();
    pool.run(3, |index, _| (Served, if index == 3 { 220.0 } else { 20.0 }));
    let members = (0..10).map(|index| (1, pool.selector.history(index).unwrap().clone()));
    pool.selector = Adaptive::resumed(members.collect::<Vec<_>>(), Arc::default(), &mut pool.rng);
    assert!(pool.run(1, sound)[3] < 1.0);
}

#[cfg(feature = "serde")]
fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: T) -> T {
    serde_json::from_str(&serde_json::to_string(&value).unwrap()).unwrap()
}

/// Builds a selector of `count` backends from what `old` has saved.
#[cfg(feature = "serde")]
fn restored(old: &Adaptive, count: usize, rng: &mut SmallRng) -> Adaptive {
    let new = Adaptive::new(&vec![1; count], rng);
    for index in 0..count {
        new.history(index).unwrap().restore(&through_json(old.history(index).unwrap().save()));
    }
    new.baseline().restore(&through_json(old.baseline().save()));
    new.update(Duration::ZERO, rng);
    new
}

#[test]
#[cfg(feature = "serde")]
fn a_restored_selector_knows_the_slow_the_failing_and_the_hot() {
    let mut pool = Pool::new();
    pool.selector = restored(&pool.selector, 10, &mut pool.rng);
    for _ in 0..10 {
        for index in 0..10 {
            let cpu = if index == 2 { 0.95 } else { 0.7 };
            pool.selector.history(index).unwrap().report_cpu(cpu, Duration::ZERO);
        }
        pool.run(1, |index, _| match index {
            0 => (Served, 220.0),
            1 => (Failed, 0.1),
            _ => (Served, 20.0),
        });
    }
    pool.selector = restored(&pool.selector, 10, &mut pool.rng);
    let shares = pool.run(1, sound);
    assert!(shares[..3].iter().all(|&share| share < 2.0), "{shares:?}");
}

#[test]
fn a_hot_backend_gets_less_until_its_reports_stop() {
    let mut pool = Pool::new();
    let mut share = 0.0;
    for _ in 0..10 {
        for index in 0..10 {
            pool.selector
                .history(index)
                .unwrap()
                .report_cpu(if index == 3 { 0.9 } else { 0.5 }, Duration::ZERO);
        }
        share = pool.run(1, sound)[3];
    }
    assert!(share < 5.0, "{share}");
    pool.run(180, sound);
    assert_even(pool.run(5, sound));
}

#[test]
fn no_input_makes_it_panic_or_pick_a_backend_without_weight() {
    let mut rng = SmallRng::seed_from_u64(1);
    for weights in [&[][..], &[0], &[0, u32::MAX, 1]] {
        let selector = Adaptive::new(weights, &mut rng);
        for (cpu, time) in [(f64::NAN, Duration::ZERO), (1e300, Duration::MAX), (1e-300, SECOND)] {
            for index in 0..4 {
                selector.history(index).inspect(|history| history.report_cpu(cpu, time));
                selector
                    .begin(index)
                    .into_iter()
                    .for_each(|request| request.end(Served, time, u64::MAX));
            }
            selector.update(time, &mut rng);
            let picked = selector.pick(Pick::first(&|_| Admission::Full, &mut rng));
            assert_eq!(
                picked.map(|index| weights[index] > 0),
                (weights.len() == 3).then_some(true)
            );
        }
    }
}

#[test]
fn a_failing_backend_is_avoided_in_a_pool_that_has_become_slower() {
    let mut pool = Pool::new();
    pool.run(10, |_, _| (Served, 2.0));
    pool.run(10, |_, _| (Served, 40.0));
    let turn = std::cell::Cell::new(0);
    let answer = |index, _| {
        let fails = index < 3 && turn.replace(turn.get() + 1) % 3 == 0;
        (if fails { Failed } else { Served }, 40.0)
    };
    pool.run(5, answer);
    let shares = pool.run(30, answer);
    assert!(shares[..3].iter().sum::<f64>() < 15.0, "{shares:?}");
}
