use std::hint::black_box;
use std::time::Instant;

use anyhow::ensure;
use lb_algos::ralb::Dispatch;
use lb_algos::{
    Admission, ConsistentHash, Latency, LeastConn, Pick, Ralb, Random, RoundRobin, Selector, Swrr,
    Vnswrr, VnswrrConfig,
};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::scan::scan;
use crate::timing::{median, nanos_each};

const SIZES: [usize; 3] = [200, 2_000, 20_000];

fn weights(backends: usize) -> Vec<u32> {
    let mut rng = SmallRng::seed_from_u64(1);
    (0..backends).map(|_| rng.random_range(1..=100)).collect()
}

fn picker(selector: &dyn Selector) -> impl FnMut() {
    let mut rng = SmallRng::seed_from_u64(2);
    move || {
        black_box(selector.pick(Pick::first(&|_| Admission::Full, &mut rng)));
    }
}

fn scan_nanos(backends: usize) -> f64 {
    let weights = weights(backends);
    let mut order = scan(&weights);
    nanos_each((50_000_000 / backends) as u32, || {
        black_box(order.next());
    })
}

pub fn run() -> anyhow::Result<()> {
    type Build = fn(&[u32], &mut SmallRng) -> Box<dyn Selector>;
    let selectors: [(&str, Build); 9] = [
        ("SWRR", |weights, _| Box::new(Swrr::new(weights))),
        ("VNSWRR", |weights, rng| Box::new(Vnswrr::new(weights, VnswrrConfig::default(), rng))),
        ("RALB, smooth", |weights, rng| Box::new(Ralb::new(weights, Dispatch::Smooth, rng))),
        ("RALB, random", |weights, rng| Box::new(Ralb::new(weights, Dispatch::Random, rng))),
        ("Round robin", |weights, rng| Box::new(RoundRobin::new(weights, rng))),
        ("Random", |weights, _| Box::new(Random::new(weights))),
        ("Least connections", |weights, _| Box::new(LeastConn::new(weights))),
        ("Latency", |weights, _| Box::new(Latency::new(weights))),
        ("Hash", |weights, _| {
            Box::new(ConsistentHash::new((0..).map(u32::to_le_bytes).zip(weights.iter().copied())))
        }),
    ];
    let mut rng = SmallRng::seed_from_u64(3);
    println!("## A pick, weights 1..100\n");
    println!(
        "| | 200 backends | 2,000 | 20,000 | Faster than the scan at 2,000 | 20,000 against 200 | Allocations |"
    );
    println!("|---|---|---|---|---|---|---|");
    let scans = SIZES.map(scan_nanos);
    let row = |name: &str, [small, medium, large]: [f64; 3], allocations: &str| {
        let (faster, growth) = (scans[1] / medium, large / small);
        println!(
            "| {name} | {small:.1} ns | {medium:.1} ns | {large:.1} ns | {faster:.0}x | {growth:.2}x | {allocations} |"
        );
    };
    row("The scan", scans, "");
    for (name, build) in selectors {
        let mut allocations = 0;
        let nanos = SIZES.map(|backends| {
            let selector = build(&weights(backends), &mut rng);
            let mut pick = picker(&*selector);
            // More than a lap, so it counts the filling of a ring too, and the timing does not.
            allocations +=
                allocation_counter::measure(|| (0..1_100_000).for_each(|_| pick())).count_total;
            nanos_each(1_000_000, pick)
        });
        row(name, nanos, &allocations.to_string());
    }

    let weights = weights(SIZES[2]);
    let mut slots = 0;
    let lap = |_| {
        let start = Instant::now();
        let selector = Vnswrr::new(&weights, VnswrrConfig::default(), &mut rng);
        let mut pick = picker(&selector);
        slots = selector.ring_len();
        (0..slots).for_each(|_| pick());
        start.elapsed().as_secs_f64()
    };
    let ours = median((0..9).map(lap).collect());
    ensure!(slots == weights.iter().sum::<u32>() as usize, "the ring is not a whole cycle");
    let scanned = scans[2] * slots as f64 / 1e9;
    println!(
        "\nThe whole ring for 20,000 backends ({slots} slots), built and walked once: {:.0} ms. \
         By scanning, projected from the row above: {scanned:.1} s. Ratio: {:.0}x.",
        ours * 1e3,
        scanned / ours,
    );
    Ok(())
}
