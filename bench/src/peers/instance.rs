//! One proxy, running, with an origin of its own.

use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::case::{CONCURRENCY, Case, Client};
use super::proxy::{Family, Proxy};
use super::setting::Setting;
use crate::load::{Load, Report, agent, get};
use crate::origin::{Origin, Protocol};
use crate::process::{Running, free_address, on_cores, wait_until};
use crate::{certificate, content};

/// A warm-up ends after this many seconds even if some backend has had no request.
const MAX_WARM_UP: u32 = 15;
/// As many as h2load opens. With more, wrk would spend a whole turn on its handshakes.
const TLS_CONNECTIONS: u32 = 50;

pub struct Instance {
    pub process: Running,
    pub origin: Origin,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub case: Case,
    pub directory: TempDir,
    family: Family,
}

/// What one run of load showed.
pub struct Sample {
    pub report: Report,
    pub cpu_micros: f64,
    pub memory_mib: f64,
}

impl Instance {
    /// Returns once it is ready.
    pub fn start(proxy: &Proxy, case: Case) -> anyhow::Result<Self> {
        let (origin, directory) = (Origin::start(case.backend_protocol)?, TempDir::new()?);
        let (listen, admin) = (free_address()?, free_address()?);
        certificate::write(directory.path())?;
        std::fs::copy(origin.certificate(), directory.path().join("origin.pem"))?;
        if case.serves_files {
            content::write_assets(&directory.path().join("www"))?;
        }
        // A second thread shares the load's core only where there is no third.
        let cores = match (case.threads, std::thread::available_parallelism()?.get()) {
            (1, _) => "0",
            (_, 2) => "0,1",
            _ => "0,2",
        };
        let backends = case.weights().map(|(n, weight)| (origin.backend(n), weight)).collect();
        let setting = Setting {
            case,
            directory: directory.path(),
            listen,
            admin,
            auth_service: origin.address,
            backends,
        };
        let mut process = proxy.start(on_cores(cores, &proxy.program), &setting)?;
        process.wait_until_ready(|| match proxy.family {
            Family::Evenkeel { .. } => get(&format!("http://{admin}/readyz")).is_ok(),
            _ if case.has_tls() => TcpStream::connect(listen).is_ok(),
            _ => {
                let answer = agent().get(format!("http://{listen}/")).call();
                matches!(answer, Ok(_) | Err(ureq::Error::StatusCode(_)))
            }
        })?;
        let family = proxy.family;
        Ok(Self { process, origin, listen, admin, case, family, directory })
    }

    pub fn certificate(&self) -> PathBuf {
        self.directory.path().join("site.pem")
    }

    pub fn scheme(&self) -> &'static str {
        if self.case.has_tls() { "https" } else { "http" }
    }

    fn urls(&self) -> Vec<String> {
        let url = |path| format!("{}://{}{path}", self.scheme(), self.listen);
        self.case.paths().into_iter().map(url).collect()
    }

    pub fn saturate(&self, seconds: u32) -> anyhow::Result<Load> {
        let urls = self.urls();
        let wrk = |connections| Load::wrk(&urls[0], &wrk_request(&self.case), connections, seconds);
        match self.case.client {
            Client::Http1 => wrk(CONCURRENCY),
            Client::TlsHttp1 => wrk(TLS_CONNECTIONS),
            Client::TlsHttp2 => Load::h2load(&urls, &self.case.headers(), CONCURRENCY, seconds),
            Client::Handshakes(offer) => {
                Load::handshakes(self.listen, &self.certificate(), &format!("{offer:?}"), seconds)
            }
        }
    }

    pub fn pace(&self, rate: u32, seconds: u32) -> anyhow::Result<Load> {
        Load::paced(&self.urls()[0], rate, seconds)
    }

    /// Sends a whole cycle of requests, so that every backend has a connection. Where connections
    /// cost a handshake, it goes on until there are enough of them for the concurrent requests.
    pub fn warm_up(&self) -> anyhow::Result<()> {
        let (case, share) = (&self.case, self.case.proxied_share());
        let mut wanted: u32 = case.weights().map(|(_, weight)| weight).sum();
        if case.backend_protocol == Protocol::Tls {
            wanted += 50 * CONCURRENCY;
        }
        let mut sent = 0;
        for _ in 0..MAX_WARM_UP {
            // Tengine may answer nothing for a second, while it builds its ring.
            sent += self.saturate(1)?.wait().map_or(0, |report| report.requests);
            if sent as f64 * share > wanted.into() || share == 0.0 || !case.keeps_alive {
                break;
            }
        }
        Ok(())
    }

    pub fn sample(&self, load: impl Fn(&Self) -> anyhow::Result<Load>) -> anyhow::Result<Sample> {
        let before = self.process.cpu()?;
        let report = load(self)?.wait()?;
        let used = self.process.cpu()?.checked_sub(before).context("a worker has ended")?;
        Ok(Sample {
            cpu_micros: used.as_secs_f64() * 1e6 / report.requests as f64,
            memory_mib: self.process.memory_kib()? / 1024.0,
            report,
        })
    }
}

/// The case's requests, in wrk's Lua. Several are formatted ahead, to keep the load cheap.
fn wrk_request(case: &Case) -> String {
    let header = |(name, value)| format!("wrk.headers[{name:?}] = {value:?}\n");
    let mut lua: String = case.headers().into_iter().map(header).collect();
    if let Some(bytes) = case.post_bytes {
        lua += &format!("wrk.method, wrk.body = 'POST', string.rep('x', {bytes})\n");
    }
    let paths = case.paths();
    if paths.len() > 1 {
        let paths: String = paths.iter().map(|path| format!("{path:?},")).collect();
        lua += &format!(
            "local requests, turn = {{{paths}}}, 0
            function init()
              for i, path in ipairs(requests) do requests[i] = wrk.format(nil, path) end
            end
            function request()
              turn = turn % #requests + 1
              return requests[turn]
            end"
        );
    }
    lua
}

impl Drop for Instance {
    /// An instrumented build writes its profile only if it exits by itself.
    fn drop(&mut self) {
        let (id, process) = (Pid::from_raw(self.process.0.id() as i32), &mut self.process);
        if !self.family.is_peer() && !process.has_exited() && kill(id, Signal::SIGINT).is_ok() {
            let _ = wait_until("it exits", || process.has_exited());
        }
    }
}
