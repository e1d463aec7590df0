use std::time::Instant;

const ROUNDS: usize = 9;

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

/// The median, over several rounds of `calls` calls, of the nanoseconds that one takes.
pub fn nanos_each(calls: u32, mut call: impl FnMut()) -> f64 {
    let round = |_| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed().as_nanos() as f64 / f64::from(calls)
    };
    median((0..ROUNDS).map(round).collect())
}
