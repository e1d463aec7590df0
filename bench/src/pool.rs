//! The cost of a pick as the gateway makes it, lease included, with most backends dead and without.

use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use evenkeel_config::{Address, Algorithm, BackendParams, PoolConfig};
use evenkeel_pool::{Health, Pool, SourceState};
use tokio::time::{Instant, sleep};

use crate::timing;

const BACKENDS: u32 = 20_000;

#[tokio::main]
pub async fn run() -> anyhow::Result<()> {
    println!("## A pick in the gateway, {BACKENDS} backends\n");
    println!("| Algorithm | All up | 90% down | Ratio (target: at most 2) |\n|---|---|---|---|");
    for &algorithm in Algorithm::value_variants() {
        let usual = nanos_a_pick(algorithm, |_| true).await?;
        let depleted = nanos_a_pick(algorithm, |index| index / 100 % 10 == 0).await?;
        let (name, ratio) = (algorithm.name(), depleted / usual);
        println!("| {name} | {usual:.0} ns | {depleted:.0} ns | {ratio:.2} |");
    }
    Ok(())
}

async fn nanos_a_pick(algorithm: Algorithm, is_up: fn(usize) -> bool) -> anyhow::Result<f64> {
    let (pool, _reconciler) = Pool::start("bench", Arc::default());
    let source = Arc::new(SourceState::new("bench", String::new(), false));
    let config =
        PoolConfig { algorithm, health_check: Some(Default::default()), ..Default::default() };
    pool.configure(Arc::new(config), vec![source.clone()], Default::default());
    let listed = (0..BACKENDS).map(|index| {
        let address = Address::Ip(SocketAddr::from((Ipv4Addr::from(0x7f01_0000 + index), 80)));
        (address, BackendParams { weight: 1 + (index % 100) as u16, ..BackendParams::default() })
    });
    pool.offer(&source, listed.collect()).map_err(anyhow::Error::msg)?;
    pool.settled().await;
    for (index, member) in pool.snapshot.load().members.iter().enumerate() {
        let dead = Health::Unhealthy { passed_in_a_row: 0, cause: String::new() };
        member.backend.update_health(|_| if is_up(index) { Health::PRESUMED } else { dead });
    }
    pool.settled().await;
    // Lets the algorithm's own selector take over from the interim one.
    sleep(Duration::from_secs(2)).await;
    let now = Instant::now();
    Ok(timing::nanos_each(200_000, || drop(black_box(pool.snapshot.load().lease(&[], None, now)))))
}
