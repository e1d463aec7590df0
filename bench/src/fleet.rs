//! What a fleet of gateways asks of its backends, of Prometheus and of the store.
//!
//! Small fleets of real processes are measured, and larger ones are multiplied out from the largest of those. The
//! figures are counts, so any build gives the same ones. A fleet that the machine cannot keep up with is left out.

mod backends;
mod gateway;
mod store;

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};

use self::backends::{BACKENDS, Backends};
use self::gateway::{BUSY_KEY, Gateway, NEW_KEYS};
use self::store::Store;
use crate::load::Paced;
use crate::page::table;

const MEASURED: [u32; 4] = [1, 2, 4, 10];
const SIZED: [u32; 3] = [10, 100, 1_000];
/// Requests a second under a shared limit, at each gateway.
const RATE: u32 = 50;
/// The traffic goes on until the count has ended.
const TRAFFIC_SECONDS: u32 = 7;
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// One round of probes, at the default `max_per_second`.
const COUNTING_TIME: Duration = Duration::from_secs(4);
/// A fleet has kept up if it has sent this share of its probes and requests in time.
const KEPT_UP: f64 = 0.9;

/// The title of each row, and its figure for one fleet.
type Counts = Vec<(String, f64)>;

pub fn run() -> anyhow::Result<()> {
    let mut fleets = Vec::new();
    for size in MEASURED {
        let Some(counts) = measure(size)? else {
            eprintln!("This machine cannot keep up with {size} gateways of this build.");
            break;
        };
        fleets.push((size, counts));
    }
    let [_, .., (largest, counts)] = &fleets[..] else { bail!("too few fleets were measured") };
    let multiplied = SIZED.into_iter().filter(|size| size > largest);
    let rows = counts.iter().enumerate().map(|(row, (title, figure))| {
        let measured = fleets.iter().map(|(_, counts)| counts[row].1);
        let scaled = multiplied.clone().map(|size| figure * f64::from(size) / f64::from(*largest));
        let cells: Vec<_> = measured.chain(scaled).map(rounded).collect();
        format!("{title} | {}", cells.join(" | "))
    });
    let columns = fleets.iter().map(|(size, _)| (*size, "measured"));
    let columns = columns.chain(multiplied.clone().map(|size| (size, "multiplied")));
    let head: String =
        columns.map(|(size, how)| format!(" | {}, {how}", rounded(size.into()))).collect();
    print!("## Sizing\n\n{}", table(&format!("Gateways{head}"), rows));
    Ok(())
}

/// Returns `None` if the fleet has not kept up. Probes and each kind of traffic are measured in turn, to spare the CPU.
fn measure(size: u32) -> anyhow::Result<Option<Counts>> {
    let (backends, store) = (Backends::start()?, Store::start()?);
    let fleet = (0..size).map(|_| Gateway::start(&backends, store.address));
    let fleet = fleet.collect::<anyhow::Result<Vec<_>>>()?;

    fleet.iter().try_for_each(|gateway| gateway.reload("health_check: {}", "none"))?;
    std::thread::sleep(SETTLING_TIME);
    let (probes, commands, start) = (backends.probes()?, store.commands()?, Instant::now());
    std::thread::sleep(COUNTING_TIME);
    let (probes, seconds) = (backends.probes()? - probes, start.elapsed().as_secs_f64());
    let probes_at_each = probes as f64 / seconds / f64::from(BACKENDS);
    // The first of the two questions has been counted as a command too.
    let idle_commands = (store.commands()? - commands - 1) as f64 / seconds;
    if probes_at_each < KEPT_UP * f64::from(size) / fleet[0].probe_interval_seconds()? {
        return Ok(None);
    }
    fleet.iter().try_for_each(|gateway| gateway.reload("", "none"))?;

    let Some(busy_key) = commands_a_second(&fleet, &store, BUSY_KEY)? else { return Ok(None) };
    let Some(new_keys) = commands_a_second(&fleet, &store, NEW_KEYS)? else { return Ok(None) };
    send(&fleet, "/", BACKENDS, 1)?;
    let connections = backends.open_connections()? as f64;

    let mut counts: Counts = vec![
        ("Open connections at each backend".into(), connections / f64::from(BACKENDS)),
        ("Probes a second at each backend".into(), probes_at_each),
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
        ("Store commands a second, one busy key".into(), busy_key),
        ("Store commands a second, a new key in each request".into(), new_keys),
    ]);
    Ok(Some(counts))
}

/// The store's commands a second under requests for `path`, or `None` if the fleet has not kept up with those.
fn commands_a_second(fleet: &[Gateway], store: &Store, path: &str) -> anyhow::Result<Option<f64>> {
    // Connections open, and each gateway learns how busy the key is, before the count begins.
    let (commands, seconds, duration) = std::thread::scope(|scope| {
        let traffic = scope.spawn(|| send(fleet, path, RATE, TRAFFIC_SECONDS));
        std::thread::sleep(SETTLING_TIME);
        let (before, start) = (store.commands()?, Instant::now());
        std::thread::sleep(COUNTING_TIME);
        let (commands, seconds) = (store.commands()? - before - 1, start.elapsed().as_secs_f64());
        let Ok(duration) = traffic.join() else { bail!("the traffic has panicked") };
        Ok((commands, seconds, duration?))
    })?;
    fleet.iter().try_for_each(Gateway::check_no_fallbacks)?;
    let has_kept_up = KEPT_UP * duration.as_secs_f64() < f64::from(TRAFFIC_SECONDS);
    Ok(has_kept_up.then_some(commands as f64 / seconds))
}

/// Sends `rate` requests a second for `path` to every gateway at once, and returns how long the slowest took.
fn send(fleet: &[Gateway], path: &str, rate: u32, seconds: u32) -> anyhow::Result<Duration> {
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let loads = fleet.iter().map(|gateway| Paced { url: gateway.url(path), rate, seconds });
        let threads: Vec<_> = loads.map(|load| scope.spawn(move || load.send())).collect();
        threads.into_iter().map(|thread| thread.join().unwrap_or_default()).collect()
    });
    let all = (rate * seconds) as usize;
    ensure!(outcomes.iter().all(|(answered, _)| answered.len() == all), "some requests failed");
    Ok(outcomes.iter().map(|(_, duration)| *duration).max().unwrap_or_default())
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
