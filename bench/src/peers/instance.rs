//! One proxy, running, with an origin of its own.

use std::net::{SocketAddr, TcpStream};

use anyhow::Context;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

use super::case::{CONCURRENCY, Case, Kind};
use super::proxy::{Family, Proxy};
use super::setting::Setting;
use crate::load::{Load, Report, get};
use crate::origin::{LARGE_PATH, Origin};
use crate::process::{Running, free_address, on_cores, wait_until};

/// A warm-up ends after this many seconds even if some backend has had no request.
const MAX_WARM_UP: u32 = 15;
/// As many as h2load opens. With more, wrk would spend a whole turn on its handshakes.
const TLS_CONNECTIONS: u32 = 50;

/// Requests, in wrk's Lua. This has 13 more headers, of 1.1 kB in all.
const BROWSER: &str = r#"wrk.headers = {
  ["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
  ["Accept"] = "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8",
  ["Accept-Language"] = "en-GB,en;q=0.9",
  ["Accept-Encoding"] = "gzip, deflate, br, zstd",
  ["Referer"] = "https://www.example.com/search?q=load+balancer",
  ["Cookie"] = "session=" .. string.rep("c", 480),
  ["Sec-Ch-Ua"] = '"Chromium";v="140", "Not=A?Brand";v="24"',
  ["Sec-Ch-Ua-Mobile"] = "?0",
  ["Sec-Ch-Ua-Platform"] = '"Linux"',
  ["Sec-Fetch-Dest"] = "document",
  ["Sec-Fetch-Mode"] = "navigate",
  ["Sec-Fetch-Site"] = "same-origin",
  ["Upgrade-Insecure-Requests"] = "1",
}"#;
const POST: &str = r#"wrk.method, wrk.body = "POST", string.rep("x", 1000)"#;

pub struct Instance {
    pub process: Running,
    pub origin: Origin,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    case: Case,
    family: Family,
    directory: TempDir,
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
        let (origin, directory) = (Origin::start()?, TempDir::new()?);
        let (listen, admin) = (free_address()?, free_address()?);
        if case.has_tls() {
            let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
            let cert = rcgen::CertificateParams::new(["localhost".into()])?.self_signed(&key)?;
            let (cert, key) = (cert.pem(), key.serialize_pem());
            let both = format!("{cert}{key}");
            for (name, text) in [("site.pem", cert), ("site.key", key), ("both.pem", both)] {
                std::fs::write(directory.path().join(name), text)?;
            }
        }
        // A second thread shares the load's core only where there is no third.
        let cores = match (case.threads(), std::thread::available_parallelism()?.get()) {
            (1, _) => "0",
            (_, 2) => "0,1",
            _ => "0,2",
        };
        let backends = case.weights().map(|(n, weight)| (origin.backend(n), weight)).collect();
        let setting = Setting { case, directory: directory.path(), listen, admin, backends };
        let mut process = proxy.start(on_cores(cores, &proxy.program), &setting)?;
        let is_ready = || match proxy.family {
            Family::Evenkeel { .. } => get(&format!("http://{admin}/readyz")).is_ok(),
            _ if case.has_tls() => TcpStream::connect(listen).is_ok(),
            _ => get(&format!("http://{listen}/")).is_ok(),
        };
        let has_exited = |process: &mut Running| !matches!(process.0.try_wait(), Ok(None));
        wait_until(&format!("{} is ready", proxy.name), || is_ready() || has_exited(&mut process))?;
        anyhow::ensure!(!has_exited(&mut process), "{} did not start: {case}", proxy.name);
        let family = proxy.family;
        Ok(Self { process, origin, listen, admin, case, family, directory })
    }

    fn url(&self) -> String {
        let scheme = if self.case.has_tls() { "https" } else { "http" };
        let path = match self.case.kind {
            Kind::LargeBody => LARGE_PATH,
            Kind::Routed => "/service617/items/42",
            _ => "/",
        };
        format!("{scheme}://{}{path}", self.listen)
    }

    pub fn saturate(&self, seconds: u32) -> anyhow::Result<Load> {
        let wrk = |request| Load::wrk(&self.url(), request, CONCURRENCY, seconds);
        match self.case.kind {
            Kind::TlsHttp2 => Load::h2load(&self.url(), CONCURRENCY, seconds),
            Kind::Handshakes => {
                Load::handshakes(self.listen, &self.directory.path().join("site.pem"), seconds)
            }
            Kind::TlsHttp1 => Load::wrk(&self.url(), "", TLS_CONNECTIONS, seconds),
            Kind::BrowserHeaders => wrk(BROWSER),
            Kind::Post => wrk(POST),
            _ => wrk(""),
        }
    }

    pub fn pace(&self, rate: u32, seconds: u32) -> anyhow::Result<Load> {
        Load::paced(&self.url(), rate, seconds)
    }

    /// Sends a whole cycle of requests, so that every backend has a connection.
    pub fn warm_up(&self) -> anyhow::Result<()> {
        let cycle: u32 = self.case.weights().map(|(_, weight)| weight).sum();
        let mut sent = 0;
        for _ in 0..MAX_WARM_UP {
            // Tengine may answer nothing for a second, while it builds its ring.
            sent += self.saturate(1)?.wait().map_or(0, |report| report.requests);
            if sent > cycle.into() || !self.case.keeps_alive() {
                break;
            }
        }
        Ok(())
    }

    pub fn sample(&self, load: impl Fn(&Self) -> anyhow::Result<Load>) -> anyhow::Result<Sample> {
        let before = self.process.cpu("")?;
        let report = load(self)?.wait()?;
        let used = self.process.cpu("")?.checked_sub(before).context("a thread has ended")?;
        Ok(Sample {
            cpu_micros: used.as_secs_f64() * 1e6 / report.requests as f64,
            memory_mib: self.process.memory_kib()? / 1024.0,
            report,
        })
    }
}

impl Drop for Instance {
    /// An instrumented build writes its profile only if it exits by itself.
    fn drop(&mut self) {
        let is_ours = !self.family.is_peer();
        let process = &mut self.process.0;
        if is_ours && kill(Pid::from_raw(process.id() as i32), Signal::SIGINT).is_ok() {
            let _ = wait_until("it exits", || !matches!(process.try_wait(), Ok(None)));
        }
    }
}
