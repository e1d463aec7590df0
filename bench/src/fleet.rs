//! What a fleet of gateways asks of its backends, of Prometheus and of the store.
//!
//! Small fleets of real processes are measured, and larger ones are multiplied out from the largest of those. The
//! figures are counts, so any build that keeps up with the traffic gives the same ones.

mod backends;
mod gateway;
mod store;

use std::time::{Duration, Instant};

use anyhow::ensure;

use self::backends::{BACKENDS, Backends};
use self::gateway::{BUSY_KEY, Gateway, NEW_KEYS};
use self::store::Store;
use crate::load::Paced;
use crate::page::table;

const MEASURED: [u32; 3] = [1, 3, 10];
const MULTIPLIED: [u32; 2] = [100, 1_000];
/// Requests a second, at each gateway.
const RATE: u32 = 200;
/// This is long enough for each gateway to use every backend, and too short for an idle connection to expire.
const POOL_TRAFFIC_SECONDS: u32 = 12;
const NEW_KEY_SECONDS: u32 = 6;
/// Two rounds of probes, at the default `max_per_second`.
const PROBE_TIME: Duration = Duration::from_secs(8);
const SETTLING_TIME: Duration = Duration::from_secs(2);

/// The title of each row, and its figure for one fleet.
type Counts = Vec<(String, f64)>;

pub fn run() -> anyhow::Result<()> {
    let fleets = MEASURED.into_iter().map(measure).collect::<anyhow::Result<Vec<_>>>()?;
    let largest = MEASURED.len() - 1;
    let rows = fleets[largest].iter().enumerate().map(|(row, (title, figure))| {
        let measured = fleets.iter().map(|fleet| fleet[row].1);
        let each = figure / f64::from(MEASURED[largest]);
        let multiplied = MULTIPLIED.map(|gateways| each * f64::from(gateways));
        let cells: Vec<_> = measured.chain(multiplied).map(rounded).collect();
        format!("{title} | {}", cells.join(" | "))
    });
    let measured = MEASURED.map(|count| format!("{}, measured", rounded(count.into())));
    let multiplied = MULTIPLIED.map(|count| format!("{}, multiplied", rounded(count.into())));
    let head = format!("Gateways | {} | {}", measured.join(" | "), multiplied.join(" | "));
    print!("## Sizing\n\n{}", table(&head, rows));
    Ok(())
}

fn measure(count: u32) -> anyhow::Result<Counts> {
    let (backends, store) = (Backends::start()?, Store::start()?);
    let fleet = (0..count).map(|_| Gateway::start(&backends, store.address));
    let fleet = fleet.collect::<anyhow::Result<Vec<_>>>()?;

    // Probes and traffic are measured in turn, so that ten gateways fit on two cores.
    fleet.iter().try_for_each(|gateway| gateway.reload("health_check: {}", "all"))?;
    std::thread::sleep(SETTLING_TIME);
    let (probes, commands, start) = (backends.probes()?, store.commands()?, Instant::now());
    std::thread::sleep(PROBE_TIME);
    let seconds = start.elapsed().as_secs_f64();
    let probes = (backends.probes()? - probes) as f64 / seconds;
    // The first of the two questions has been counted as a command too.
    let idle_commands = (store.commands()? - commands - 1) as f64 / seconds;
    fleet.iter().try_for_each(|gateway| gateway.reload("", "all"))?;

    let busy_key_commands = send_traffic(&fleet, &store, BUSY_KEY, POOL_TRAFFIC_SECONDS)?;
    let connections = backends.open_connections()? as f64;
    let new_key_commands = send_traffic(&fleet, &store, NEW_KEYS, NEW_KEY_SECONDS)?;

    let mut counts: Counts = vec![
        ("Open connections at each backend".into(), connections / f64::from(BACKENDS)),
        ("Probes a second at each backend".into(), probes / f64::from(BACKENDS)),
    ];
    for per_backend in ["all", "basic", "none"] {
        let mut series = 0;
        for gateway in &fleet {
            gateway.reload("", per_backend)?;
            series += gateway.series()?;
        }
        counts.push((format!("Series in Prometheus, `per_backend: {per_backend}`"), series as f64));
    }
    counts.extend([
        ("Connections at the store".into(), store.connections()? as f64),
        ("Store commands a second, no traffic".into(), idle_commands),
        ("Store commands a second, one busy key".into(), busy_key_commands),
        ("Store commands a second, a new key in each request".into(), new_key_commands),
    ]);
    Ok(counts)
}

/// Sends requests for `path` to every gateway at once, and returns the store's commands a second meanwhile.
fn send_traffic(fleet: &[Gateway], store: &Store, path: &str, seconds: u32) -> anyhow::Result<f64> {
    let commands = store.commands()?;
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let loads =
            fleet.iter().map(|gateway| Paced { url: gateway.url(path), rate: RATE, seconds });
        let threads: Vec<_> = loads.map(|load| scope.spawn(move || load.send())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_default()).collect()
    });
    for (answered, duration) in outcomes {
        ensure!(answered.len() == (RATE * seconds) as usize, "some requests failed");
        ensure!(
            duration.as_secs_f64() < 1.1 * f64::from(seconds),
            "{} gateways cannot keep up on this machine; try a release build",
            fleet.len()
        );
    }
    let commands = store.commands()? - commands;
    fleet.iter().try_for_each(Gateway::check_no_fallbacks)?;
    Ok(commands as f64 / f64::from(seconds))
}

/// Writes a figure with two significant digits, and with commas between thousands.
fn rounded(figure: f64) -> String {
    let figure: f64 = format!("{figure:.1e}").parse().unwrap_or(figure);
    let mut text = figure.to_string();
    let whole_digits = text.find('.').unwrap_or(text.len());
    for at in (1..whole_digits).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn figures_have_two_significant_digits() {
        let written = [0.2496, 9.99, 254.0, 1_000.0, 18_249_000.0].map(super::rounded);
        assert_eq!(written, ["0.25", "10", "250", "1,000", "18,000,000"]);
    }
}
