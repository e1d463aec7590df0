//! How many requests of one key a fleet admits, when each gateway gets half as many as the one before it.

use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::fleet::{Gateway, Store};

const SECONDS: u32 = 4;
const SENDERS: u32 = 16;
const FLEET_SIZES: [usize; 2] = [3, 10];
/// The limit's `per_second`, which is also its burst, and the requests a second that are offered.
const CASES: [(u32, u32); 4] = [(5, 200), (100, 90), (100, 1_000), (1_000, 3_000)];

pub fn print(store: &Store) -> anyhow::Result<()> {
    println!("## A shared limit over a fleet\n");
    println!(
        "| Gateways | Limit a second | Offered a second | Due in {SECONDS} s | Admitted | Error (target: within 10%) | Store's commands a request | Late answers |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for size in FLEET_SIZES {
        for (limit, offered) in CASES {
            let keys =
                format!("per_second: {limit}, key: all, shared: true, group: g{size}-{offered}");
            let fleet: Vec<_> =
                (0..size).map(|_| Gateway::start(store, &keys)).collect::<Result<_, _>>()?;
            let (admitted, elapsed) = offer(&fleet, offered)?;
            let requests = f64::from(offered * SECONDS);
            let due = requests.min((f64::from(limit) * (1.0 + elapsed.as_secs_f64())).floor());
            let error = 100.0 * (f64::from(admitted) / due - 1.0);
            let commands = fleet.iter().map(Gateway::commands).sum::<anyhow::Result<f64>>()?;
            let late = fleet.iter().map(|gateway| gateway.fallbacks(&["failing", "timeout"]));
            println!(
                "| {size} | {limit} | {offered} | {due} | {admitted} | {error:+.1}% | {:.3} | {} |",
                commands / requests,
                late.sum::<anyhow::Result<f64>>()?,
            );
        }
    }
    Ok(())
}

/// Sends evenly spaced requests. Returns how many were admitted, and how long that took.
fn offer(fleet: &[Gateway], rate: u32) -> anyhow::Result<(u32, Duration)> {
    let start = Instant::now();
    let send = |first: u32| -> anyhow::Result<u32> {
        let settings = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = ureq::Agent::from(settings.max_idle_connections(fleet.len()).build());
        let mut admitted = 0;
        for number in (first..rate * SECONDS).step_by(SENDERS as usize) {
            let due = start + Duration::from_secs(number.into()) / rate;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let gateway = &fleet[(number.trailing_ones() as usize).min(fleet.len() - 1)];
            let mut response = agent.get(&gateway.url).call()?;
            response.body_mut().read_to_vec()?;
            admitted += u32::from(response.status().is_success());
        }
        Ok(admitted)
    };
    let admitted = std::thread::scope(|scope| {
        let senders: Vec<_> = (0..SENDERS).map(|first| scope.spawn(move || send(first))).collect();
        let counts = senders
            .into_iter()
            .map(|sender| sender.join().map_err(|_| anyhow!("a sender panicked"))?);
        counts.sum::<anyhow::Result<u32>>()
    })?;
    Ok((admitted, start.elapsed()))
}
