//! One weight raised, and every worker of every gateway told at the same instant.

use std::path::Path;

use lb_algos::{Admission, Pick, Selector, Swrr, Vnswrr, VnswrrConfig};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::plot::Plot;

const WORKERS: usize = 2_000;
const RAISED: usize = 40;
/// Of 100 ms each, in which a worker gets one request on average.
const BUCKETS: u32 = 150;

/// The raised backend's share of each bucket's requests, in percent.
fn shares(build: impl Fn(&[u32], &mut SmallRng) -> Box<dyn Selector>) -> Vec<(f64, f64)> {
    let mut rng = SmallRng::seed_from_u64(1);
    let mut weights = [1; 100];
    weights[RAISED] = 2;
    let workers: Vec<_> = (0..WORKERS).map(|_| build(&weights, &mut rng)).collect();
    let bucket = |bucket| {
        let hits = (0..WORKERS).filter(|_| {
            let worker = &workers[rng.random_range(0..WORKERS)];
            worker.pick(Pick::first(&|_| Admission::Full, &mut rng)) == Some(RAISED)
        });
        (f64::from(bucket) / 10.0, 100.0 * hits.count() as f64 / WORKERS as f64)
    };
    (0..BUCKETS).map(bucket).collect()
}

pub fn section(plots: &Path) -> anyhow::Result<String> {
    let from_head = shares(|weights, _| Box::new(Swrr::new(weights)));
    let ours = shares(|weights, rng| Box::new(Vnswrr::new(weights, VnswrrConfig::default(), rng)));
    let [head_peak, our_peak] =
        [&from_head, &ours].map(|line| line.iter().map(|p| p.1).fold(0.0, f64::max));
    let plot = Plot {
        name: "herd",
        title: "One backend of 100 raised from weight 1 to 2",
        x: ("seconds after the change", 0.0..15.0),
        y: ("its share of all requests, %", 0.0..70.0),
    };
    let image =
        plot.write(plots, vec![("vnswrr", ours), ("SWRR from the head, as in nginx", from_head)])?;
    Ok(format!(
        "## The herd\n\n{WORKERS} workers, each with 10 requests a second, learn of a change at the same instant. The \
         raised backend\nis due 2% of the requests. In its worst 100 ms it gets {head_peak:.0}% when the cycle restarts \
         from its head, and\n{our_peak:.1}% under VNSWRR.\n\n{image}"
    ))
}
