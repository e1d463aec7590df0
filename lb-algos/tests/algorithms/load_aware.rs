//! The selectors that look at requests in flight and latency.

use std::time::Duration;

use lb_algos::{Admission, Fleet, Latency, LeastConn, PeakEwma, Pick, Selector};

use crate::{rng, tally};

/// Each backend's requests in flight, and its latency in milliseconds.
struct Loads<'a>(&'a [(u32, Option<u64>)]);

impl Fleet for Loads<'_> {
    fn admission(&self, _: usize) -> Admission {
        Admission::Full
    }

    fn in_flight(&self, index: usize) -> u32 {
        self.0[index].0
    }

    fn latency(&self, index: usize) -> Option<Duration> {
        self.0[index].1.map(Duration::from_millis)
    }
}

fn percentages(selector: &dyn Selector, loads: &[(u32, Option<u64>)]) -> Vec<u32> {
    let mut rng = rng(1);
    let picked = (0..100_000).filter_map(|_| selector.pick(Pick::first(&Loads(loads), &mut rng)));
    tally(picked, loads.len()).into_iter().map(|count| (count + 500) / 1_000).collect()
}

#[test]
fn least_conn_compares_load_for_weight() {
    assert_eq!(percentages(&LeastConn::new(&[1, 1]), &[(3, None), (2, None)]), [0, 100]);
    assert_eq!(
        percentages(&LeastConn::new(&[2, 2, 2]), &[(9, None), (1, None), (1, None)]),
        [0, 50, 50]
    );
    assert_eq!(percentages(&LeastConn::new(&[3, 1]), &[(3, None), (1, None)]), [75, 25]);
}

#[test]
fn latency_takes_from_the_costlier_within_bounds() {
    let pair = Latency::new(&[1, 1]);
    assert_eq!(percentages(&pair, &[(0, Some(10)), (0, Some(20))]), [75, 25]);
    assert_eq!(percentages(&pair, &[(2, Some(10)), (0, Some(30))]), [50, 50]);
    assert_eq!(percentages(&pair, &[(0, Some(1)), (99, Some(9_000))]), [95, 5]);
    assert_eq!(percentages(&pair, &[(0, None), (0, Some(30))]), [50, 50]);
    assert_eq!(percentages(&Latency::new(&[3, 1]), &[(0, Some(9)), (0, Some(9))]), [75, 25]);
}

#[test]
fn the_estimate_jumps_to_a_peak_and_eases_down() {
    let ewma = PeakEwma::default();
    let observe = |second, millis, succeeded| {
        ewma.observe(Duration::from_secs(second), Duration::from_millis(millis), succeeded);
        ewma.estimate().unwrap().as_millis()
    };
    assert_eq!(observe(0, 10, true), 10);
    assert_eq!(observe(0, 1_000, true), 1_000);
    assert_eq!(observe(10, 0, true), 367);
    assert_eq!(observe(999, 10, true), 10);
    let after_quick_failures = (0..30).fold(0, |_, _| observe(2_000, 0, false));
    assert!(after_quick_failures > 200, "{after_quick_failures}");
}
