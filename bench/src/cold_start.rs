use std::time::{Duration, Instant};

use crate::rig::Rig;
use crate::timing::median;

const STARTS: usize = 9;

pub fn run() -> anyhow::Result<()> {
    let mut rig = Rig::new()?;
    rig.publish(&rig.listing(0..10_000, 100))?;
    println!("## The first requests, 10,000 backends\n");
    println!(
        "| Algorithm | First 50 | 50 later ones | Ratio (target: at most 10) | Worst ratio of {STARTS} starts |"
    );
    println!("|---|---|---|---|---|");
    for algorithm in ["swrr", "vnswrr", "ralb"] {
        let (mut firsts, mut laters, mut worst) = (Vec::new(), Vec::new(), 0.0_f64);
        for _ in 0..STARTS {
            rig.start(algorithm)?;
            let first = millis_for(&rig, 50)?;
            millis_for(&rig, 2_000)?;
            std::thread::sleep(Duration::from_millis(200));
            let later = millis_for(&rig, 50)?;
            worst = worst.max(first / later);
            firsts.push(first);
            laters.push(later);
        }
        let (first, later) = (median(firsts), median(laters));
        println!(
            "| {algorithm} | {first:.1} ms | {later:.1} ms | {:.1} | {worst:.1} |",
            first / later
        );
    }
    Ok(())
}

fn millis_for(rig: &Rig, requests: usize) -> anyhow::Result<f64> {
    let start = Instant::now();
    (0..requests).try_for_each(|_| rig.get().map(drop))?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}
