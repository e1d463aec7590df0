//! What a proxy spends on other things than requests: backends, idle connections, probes, scrapes
//! and pools.

mod connections;
mod pools;

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::case::{Case, PROBE_SECONDS};
use super::instance::Instance;
use super::progress::Progress;
use super::proxy::{Family, NGINX_RANDOM, OURS, Proxy};
use super::spread::{FAILED, Spread, cell};
use crate::load::get;
use crate::page::table;
use connections::{kib_an_idle_client, kib_an_idle_websocket};
use pools::{AUTHORITIES, DISCOVERY_FILES, TLS_POOLS};

const WEIGHED_FLEET: u32 = 10_000;
/// Its start takes time with the square of the servers.
const HAPROXYS_WEIGHED_FLEET: u32 = 4_000;
const SCRAPED_FLEET: u32 = 20_000;
const SCRAPES: usize = 9;
const TARGET_KIB_A_WEBSOCKET: f64 = 18.0;
const TARGET_DISCOVERY_PERCENT: f64 = 5.0;

type Measure = fn(&Proxy) -> anyhow::Result<f64>;

/// A measurement that fails is reported to `progress`, and the others go on.
pub fn section(all: &[Proxy], rounds: u32, progress: &Progress) -> String {
    progress.stage("memory, probes and scrapes".into());
    let repeat = |proxy: &Proxy, what: &str, rounds: u32, measure: Measure| {
        let values = (0..rounds).map(|_| measure(proxy)).collect::<anyhow::Result<Vec<_>>>();
        progress.attempt(&format!("{what}: {}", proxy.name), values).and_then(Spread::of)
    };
    let is_shown = |proxy: &&Proxy| {
        proxy.name == OURS || (proxy.family.is_peer() && proxy.name != NGINX_RANDOM)
    };
    let row = |proxy: &Proxy| {
        let of = |what, measure| repeat(proxy, what, rounds, measure);
        let target = (proxy.name == OURS).then_some(TARGET_KIB_A_WEBSOCKET);
        let probe = match proxy.family {
            Family::Nginx { .. } => String::new(),
            _ => judged(of("a probe", micros_a_probe), 0, None),
        };
        let backend = judged(of("a backend", kib_a_backend), 2, None);
        let client = judged(of("an idle client", kib_an_idle_client), 1, None);
        let websocket = judged(of("an idle WebSocket", kib_an_idle_websocket), 1, target);
        format!("{} | {backend} | {client} | {websocket} | {probe}", proxy.name)
    };
    let head =
        "Proxy | KiB a backend | KiB an idle client | KiB an idle WebSocket | CPU µs a probe";
    let mut parts = vec![table(head, all.iter().filter(is_shown).map(row))];
    if let Some(ours) = all.iter().find(|proxy| proxy.name == OURS) {
        // These two take long and vary little.
        let memory = repeat(ours, "one CA file", 1, pools::mib_with_one_ca_file);
        let core = repeat(ours, "discovery files", 1, pools::percent_with_discovery_files);
        let rows = [
            format!(
                "MiB with {TLS_POOLS} pools that name one file of {AUTHORITIES} CAs, \
                 after two reloads | {}",
                judged(memory, 0, None)
            ),
            format!(
                "Percent of a core with {DISCOVERY_FILES} unchanged discovery files | {}",
                judged(core, 1, Some(TARGET_DISCOVERY_PERCENT))
            ),
        ];
        parts.push(table(&format!("Many pools | {OURS}"), rows));
        parts.extend(progress.attempt("scrapes", scrapes(ours)));
    }
    format!("## Memory, probes and scrapes\n\n{}", parts.join("\n"))
}

/// The cell of a cost, with the target that it should stay under.
fn judged(cost: Option<Spread>, digits: usize, target: Option<f64>) -> String {
    match (cost, target) {
        (None, _) => FAILED.into(),
        (Some(cost), None) => format!("{cost:.digits$}"),
        (Some(cost), Some(most)) => {
            let verdict = if cost.median <= most { "met" } else { "**missed**" };
            format!("{cost:.digits$}; target {most}, {verdict}")
        }
    }
}

fn kib_a_backend(proxy: &Proxy) -> anyhow::Result<f64> {
    let with = |backends| {
        let instance = Instance::start(proxy, Case::plain(backends))?;
        // A selector may still be building.
        sleep(Duration::from_millis(500));
        instance.process.memory_kib()
    };
    let fleet =
        if proxy.family == Family::Haproxy { HAPROXYS_WEIGHED_FLEET } else { WEIGHED_FLEET };
    Ok((with(fleet + 3)? - with(3)?) / f64::from(fleet))
}

/// All that the proxy does while it has nothing to do but probe.
fn micros_a_probe(proxy: &Proxy) -> anyhow::Result<f64> {
    let instance = Instance::start(proxy, Case { probes: true, ..Case::plain(2_000) })?;
    let period = Duration::from_secs(PROBE_SECONDS.into());
    let totals = || {
        sleep(period);
        anyhow::Ok((instance.process.cpu()?.as_secs_f64(), instance.origin.requests()?))
    };
    let (before, after) = (totals()?, totals()?);
    let probes = after.1 - before.1 - 1;
    ensure!(probes > 0, "{} sent no probe", proxy.name);
    Ok((after.0 - before.0) * 1e6 / probes as f64)
}

/// A sentence on what a scrape takes.
fn scrapes(ours: &Proxy) -> anyhow::Result<String> {
    let instance =
        Instance::start(ours, Case { keeps_alive: false, ..Case::plain(SCRAPED_FLEET) })?;
    // So that the series have values of a usual length.
    instance.saturate(2)?.wait()?;
    sleep(Duration::from_millis(500));
    let before = instance.process.cpu_of_threads("proxy")?;
    ensure!(!before.is_zero(), "no request thread was found");
    let scrape = |_| {
        let start = Instant::now();
        get(&format!("http://{}/metrics", instance.admin))?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    let times = (0..SCRAPES).map(scrape).collect::<anyhow::Result<Vec<_>>>()?;
    let used = instance.process.cpu_of_threads("proxy")? - before;
    Ok(format!(
        "A scrape of {SCRAPED_FLEET} backends takes {} ms, {:.2} ms of it on the request thread.\n",
        cell(Spread::of(times), 0),
        used.as_secs_f64() * 1e3 / SCRAPES as f64,
    ))
}
