use std::time::{Duration, Instant};

use crate::load::Report;
use crate::rig::{Rig, metric};

const BACKENDS: u32 = 2_000;
const SECONDS: u32 = 60;
const CONNECTIONS: u32 = 100;
const ALGORITHMS: [&str; 3] = ["vnswrr", "swrr", "ralb"];

pub fn run() -> anyhow::Result<()> {
    let mut rig = Rig::new()?;
    rig.more_settings = "health_check: {}, timeouts: {upstream_idle: 10s}";
    println!("## A minute of churn, 2,000 backends\n");
    println!(
        "| Run | Requests | Failed | p50 | p99 | MiB, every 10 s | Metric series, every 10 s |"
    );
    println!("|---|---|---|---|---|---|---|");
    let quiet = minute(&mut rig, "Quiet", |_, _| Ok(()))?;
    let churning = minute(&mut rig, "Churn", |rig, second| {
        let first = second * BACKENDS / 20;
        rig.publish(&rig.listing(first..first + BACKENDS, 100))?;
        if second % 5 == 0 {
            rig.swap(ALGORITHMS[second as usize / 5 % ALGORITHMS.len()])?;
        }
        Ok(())
    })?;
    println!("\np99 under churn against quiet: {:.2} (target: at most 1.5).", churning / quiet);
    Ok(())
}

/// Prints a row and returns the p99. Both runs are scraped alike.
fn minute(
    rig: &mut Rig,
    name: &str,
    each_second: impl Fn(&Rig, u32) -> anyhow::Result<()>,
) -> anyhow::Result<f64> {
    rig.publish(&rig.listing(0..BACKENDS, 100))?;
    rig.start(ALGORITHMS[0])?;
    rig.wrk(CONNECTIONS, 5)?.wait()?;
    let (wrk, start) = (rig.wrk(CONNECTIONS, SECONDS)?, Instant::now());
    let (mut memory, mut series) = (Vec::new(), Vec::new());
    for second in 1..=SECONDS {
        each_second(rig, second)?;
        let next = start + Duration::from_secs(second.into());
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        if second % 10 == 0 {
            let metrics = rig.admin_get("/metrics")?;
            memory.push(format!(
                "{:.0}",
                metric(&metrics, "process_resident_memory_bytes")? / 1_048_576.0
            ));
            series.push(metrics.lines().filter(|line| !line.starts_with('#')).count().to_string());
        }
    }
    let Report { requests, errors, p50_ms, p99_ms, .. } = wrk.wait()?;
    let (memory, series) = (memory.join(", "), series.join(", "));
    println!(
        "| {name} | {requests} | {errors} | {p50_ms:.1} ms | {p99_ms:.1} ms | {memory} | {series} |"
    );
    Ok(p99_ms)
}
