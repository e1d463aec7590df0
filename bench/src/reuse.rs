use crate::load::Report;
use crate::process::wait_until;
use crate::rig::{Rig, metric};

const BACKENDS: u32 = 2_000;

pub fn run() -> anyhow::Result<()> {
    let mut rig = Rig::new()?;
    println!("## Under wrk, with a pool grown from 0 to 2,000 backends\n");
    println!(
        "| Algorithm | Threads | Requests | Errors | Reused connections (target: at least 99%) | Requests a second |"
    );
    println!("|---|---|---|---|---|---|");
    for (algorithm, threads) in [("swrr", 1), ("vnswrr", 1), ("ralb", 1), ("vnswrr", 4)] {
        rig.threads = threads;
        rig.publish("[]")?;
        rig.start(algorithm)?;
        rig.publish(&rig.listing(0..BACKENDS, 100))?;
        let last = format!("/api/v1/pools/app/backends/{}", rig.backend(BACKENDS - 1));
        wait_until("the pool has grown", || rig.admin_get(&last).is_ok())?;

        let Report { requests, errors, requests_a_second, .. } = rig.wrk(500, 15)?.wait()?;
        let metrics = rig.admin_get("/metrics")?;
        let connections = |reused| {
            metric(
                &metrics,
                &format!(r#"evenkeel_upstream_connections_total{{pool="app",reused="{reused}"}}"#),
            )
        };
        let percent = 100.0 * connections(true)? / (connections(true)? + connections(false)?);
        println!(
            "| {algorithm} | {threads} | {requests} | {errors} | {percent:.2}% | {requests_a_second:.0} |"
        );
    }
    Ok(())
}
