//! What a proxy spends on other things than requests: backends, idle clients, probes and scrapes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use super::case::{Case, Kind, PROBE_SECONDS};
use super::instance::Instance;
use super::progress::Progress;
use super::proxy::{Family, NGINX_RANDOM, OURS, Proxy};
use super::spread::{Spread, cell};
use crate::load::get;
use crate::page::table;

const WEIGHED_FLEET: u32 = 10_000;
/// Its start takes time with the square of the servers.
const HAPROXYS_WEIGHED_FLEET: u32 = 4_000;
const SCRAPED_FLEET: u32 = 20_000;
const IDLE_CLIENTS: usize = 4_000;
const SCRAPES: usize = 9;

pub struct Costs {
    rows: Vec<Row>,
    scrape_ms: Option<Spread>,
    /// The request thread's CPU a scrape.
    scrape_on_request_thread_ms: f64,
}

struct Row {
    name: String,
    kib_a_backend: Option<Spread>,
    kib_an_idle_client: Option<Spread>,
    micros_a_probe: Option<Spread>,
}

pub fn measure(all: &[Proxy], rounds: u32, progress: &Progress) -> anyhow::Result<Costs> {
    progress.stage("memory, probes and scrapes".into());
    let is_shown = |proxy: &&Proxy| {
        proxy.name == OURS || (proxy.family.is_peer() && proxy.name != NGINX_RANDOM)
    };
    let mut rows = Vec::new();
    for proxy in all.iter().filter(is_shown) {
        let repeat = |applies: bool, measure: fn(&Proxy) -> anyhow::Result<f64>| {
            let values = (0..rounds).filter(|_| applies).map(|_| measure(proxy));
            anyhow::Ok(Spread::of(values.collect::<anyhow::Result<Vec<_>>>()?))
        };
        let probes = matches!(proxy.family, Family::Evenkeel { .. } | Family::Haproxy);
        rows.push(Row {
            name: proxy.name.clone(),
            kib_a_backend: repeat(true, kib_a_backend)?,
            kib_an_idle_client: repeat(true, kib_an_idle_client)?,
            micros_a_probe: repeat(probes, micros_a_probe)?,
        });
    }
    let ours = all.iter().find(|proxy| proxy.name == OURS).context("no gateway")?;
    let (scrape_ms, scrape_on_request_thread_ms) = scrapes(ours)?;
    Ok(Costs { rows, scrape_ms, scrape_on_request_thread_ms })
}

fn kib_a_backend(proxy: &Proxy) -> anyhow::Result<f64> {
    let with = |backends| {
        let instance = Instance::start(proxy, Case::new(backends, Kind::KeepAlive))?;
        // A selector may still be building.
        sleep(Duration::from_millis(500));
        instance.process.memory_kib()
    };
    let fleet =
        if proxy.family == Family::Haproxy { HAPROXYS_WEIGHED_FLEET } else { WEIGHED_FLEET };
    Ok((with(fleet + 3)? - with(3)?) / f64::from(fleet))
}

/// Each has had one request answered.
fn kib_an_idle_client(proxy: &Proxy) -> anyhow::Result<f64> {
    let instance = Instance::start(proxy, Case::new(3, Kind::KeepAlive))?;
    let client = |_| {
        let mut socket = TcpStream::connect(instance.listen)?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        socket.write_all(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")?;
        let mut status = [0; 12];
        socket.read_exact(&mut status)?;
        ensure!(status.ends_with(b"200"), "{} refused an idle client", proxy.name);
        Ok(socket)
    };
    let _first = client(0)?;
    let before = instance.process.memory_kib()?;
    let _clients = (0..IDLE_CLIENTS).map(client).collect::<anyhow::Result<Vec<_>>>()?;
    Ok((instance.process.memory_kib()? - before) / IDLE_CLIENTS as f64)
}

/// All that the proxy does while it has nothing to do but probe.
fn micros_a_probe(proxy: &Proxy) -> anyhow::Result<f64> {
    let instance = Instance::start(proxy, Case::new(2_000, Kind::Probed))?;
    let period = Duration::from_secs(PROBE_SECONDS.into());
    let totals = || {
        sleep(period);
        anyhow::Ok((instance.process.cpu("")?.as_secs_f64(), instance.origin.requests()?))
    };
    let (before, after) = (totals()?, totals()?);
    let probes = after.1 - before.1 - 1;
    ensure!(probes > 0, "{} sent no probe", proxy.name);
    Ok((after.0 - before.0) * 1e6 / probes as f64)
}

fn scrapes(ours: &Proxy) -> anyhow::Result<(Option<Spread>, f64)> {
    let instance = Instance::start(ours, Case::new(SCRAPED_FLEET, Kind::ConnectionEach))?;
    // So that the series have values of a usual length.
    instance.saturate(2)?.wait()?;
    sleep(Duration::from_millis(500));
    let before = instance.process.cpu("proxy")?;
    ensure!(!before.is_zero(), "no request thread was found");
    let scrape = |_| {
        let start = Instant::now();
        get(&format!("http://{}/metrics", instance.admin))?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    let times = (0..SCRAPES).map(scrape).collect::<anyhow::Result<Vec<_>>>()?;
    let used = instance.process.cpu("proxy")? - before;
    Ok((Spread::of(times), used.as_secs_f64() * 1e3 / SCRAPES as f64))
}

impl Costs {
    pub fn section(&self) -> String {
        let rows = self.rows.iter().map(|row| {
            let (backend, client) = (cell(row.kib_a_backend, 2), cell(row.kib_an_idle_client, 1));
            format!("{} | {backend} | {client} | {}", row.name, cell(row.micros_a_probe, 0))
        });
        let head = "Proxy | KiB a backend | KiB an idle client | CPU µs a probe";
        format!(
            "## Memory, probes and scrapes\n\n{}\nA scrape of {SCRAPED_FLEET} backends takes {} ms, \
             {:.2} ms of it on the request thread.\n",
            table(head, rows),
            cell(self.scrape_ms, 0),
            self.scrape_on_request_thread_ms,
        )
    }
}
