use std::time::{Duration, Instant};

use crate::process::wait_until;
use crate::rig::Rig;
use crate::timing::median;

const CHANGES: u32 = 20;

pub fn run() -> anyhow::Result<()> {
    let mut rig = Rig::new()?;
    println!("## From a change to its being in force\n");
    println!(
        "| Backends, weights | Algorithm | By the API: median | worst | By a file: median | worst |"
    );
    println!("|---|---|---|---|---|---|");
    for (backends, max_weight, algorithm) in [
        (20_000, 100, "swrr"),
        (20_000, 100, "vnswrr"),
        (20_000, 100, "ralb"),
        (100_000, 65_535, "vnswrr"),
    ] {
        rig.publish(&rig.listing(0..backends, max_weight))?;
        rig.start(algorithm)?;
        let by_api = timed(|change| {
            let start = Instant::now();
            rig.set_weight(rig.backend(100), 2 + change)?;
            Ok(start.elapsed())
        })?;
        let by_file = timed(|change| {
            let newcomer = backends + change;
            let listing = rig.listing(change + 1..newcomer + 1, max_weight);
            let path = format!("/api/v1/pools/app/backends/{}", rig.backend(newcomer));
            let start = Instant::now();
            rig.publish(&listing)?;
            wait_until("the newcomer is in the pool", || rig.admin_get(&path).is_ok())?;
            Ok(start.elapsed())
        })?;
        println!("| {backends}, 1..{max_weight} | {algorithm} | {by_api} | {by_file} |");
    }
    Ok(())
}

/// The median and the worst, as two cells.
fn timed(make: impl Fn(u32) -> anyhow::Result<Duration>) -> anyhow::Result<String> {
    let mut millis = Vec::new();
    for change in 0..CHANGES {
        // Uneven gaps, so that some changes meet a selector that is still being built.
        std::thread::sleep(Duration::from_millis(u64::from(change % 5) * 50));
        millis.push(make(change)?.as_secs_f64() * 1e3);
    }
    let worst = millis.iter().copied().fold(0.0, f64::max);
    Ok(format!("{:.0} ms | {worst:.0} ms", median(millis)))
}
