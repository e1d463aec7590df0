//! The real binary in front of one nginx that plays every backend, on loopback.
//!
//! The gateway has one request thread and is pinned to the first core. nginx and wrk share the second.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tempfile::TempDir;

/// Ends the child when dropped.
pub struct Running(pub Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Rig {
    pub proxy: SocketAddr,
    /// Of the pool, in YAML's flow style.
    pub more_settings: &'static str,
    admin: SocketAddr,
    origin_port: u16,
    agent: ureq::Agent,
    directory: TempDir,
    gateway: Option<Running>,
    _origin: Running,
}

pub struct WrkReport {
    pub requests: u64,
    pub errors: u64,
    pub requests_a_second: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
}

const WRK_SCRIPT: &str = r#"function done(run, latency)
  local e = run.errors
  print("report", run.requests, e.connect + e.read + e.write + e.status + e.timeout,
        run.duration, latency:percentile(50), latency:percentile(99))
end"#;

pub fn free_address() -> std::io::Result<SocketAddr> {
    TcpListener::bind("127.0.0.1:0")?.local_addr()
}

fn on_core(core: u32, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &core.to_string()]).arg(program).stdin(Stdio::null());
    command
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) -> anyhow::Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(start.elapsed() < Duration::from_secs(30), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

impl Rig {
    pub fn new() -> anyhow::Result<Self> {
        use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
        let descriptors = getrlimit(RLIMIT_NOFILE)?.1;
        setrlimit(RLIMIT_NOFILE, descriptors, descriptors)?;
        let (directory, origin) = (TempDir::new()?, free_address()?);
        let (port, connections) = (origin.port(), descriptors.min(50_000));
        // Only a wildcard listener can answer on thousands of addresses.
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections {connections}; }}
            http {{
              access_log off; keepalive_requests 1000000000; keepalive_timeout 600;
              client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
              uwsgi_temp_path .; scgi_temp_path .;
              server {{ listen {port} backlog=4096; return 200 ok; }}
            }}"
        );
        std::fs::write(directory.path().join("nginx.conf"), config)?;
        std::fs::write(directory.path().join("report.lua"), WRK_SCRIPT)?;
        let mut nginx = on_core(1, "nginx");
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
        let _origin = Running(nginx.spawn().context("cannot run nginx")?);
        wait_until("nginx listens", || TcpStream::connect(origin).is_ok())?;
        let agent = ureq::Agent::config_builder().proxy(None).build().into();
        let (proxy, admin) = (free_address()?, free_address()?);
        Ok(Self {
            proxy,
            more_settings: "keepalive: true",
            admin,
            origin_port: port,
            agent,
            directory,
            gateway: None,
            _origin,
        })
    }

    /// Backend `number` is 127.1.0.1 and onward.
    pub fn backend(&self, number: u32) -> SocketAddr {
        (Ipv4Addr::from(0x7f01_0001 + number), self.origin_port).into()
    }

    /// A discovery file for these backends, with weights spread over `1..=max_weight`.
    pub fn listing(&self, numbers: Range<u32>, max_weight: u32) -> String {
        let weight = |number: u32| 1 + number * 37 % max_weight;
        numbers
            .map(|n| format!("- {{address: {}, weight: {}}}\n", self.backend(n), weight(n)))
            .collect()
    }

    pub fn publish(&self, listing: &str) -> std::io::Result<()> {
        std::fs::write(self.directory.path().join("new.yaml"), listing)?;
        std::fs::rename(
            self.directory.path().join("new.yaml"),
            self.directory.path().join("app.yaml"),
        )
    }

    fn configure(&self, algorithm: &str) -> std::io::Result<()> {
        let Self { proxy, admin, more_settings: more, .. } = self;
        let pool = format!(
            "{{algorithm: {algorithm}, {more}, discovery: [{{type: file, path: app.yaml}}]}}"
        );
        let config = format!(
            "server: {{threads: 1}}\nadmin: {{address: {admin}}}\nlisteners: [{{address: {proxy}}}]\n\
             routes: [{{pool: app}}]\npools: {{app: {pool}}}\n"
        );
        std::fs::write(self.directory.path().join("evenkeel.yaml"), config)
    }

    /// Replaces the gateway with a new one, and returns the moment that it is ready.
    pub fn start(&mut self, algorithm: &str) -> anyhow::Result<()> {
        self.gateway = None;
        self.configure(algorithm)?;
        let mut gateway = on_core(0, std::env::current_exe()?.with_file_name("evenkeel"));
        gateway.args(["run", "-c", "evenkeel.yaml"]).current_dir(self.directory.path());
        self.gateway = Some(Running(gateway.env("EVENKEEL_LOG", "off,evenkeel=error").spawn()?));
        wait_until("the gateway is ready", || self.admin_get("/readyz").is_ok())
    }

    pub fn swap(&self, algorithm: &str) -> anyhow::Result<()> {
        self.configure(algorithm)?;
        self.agent.post(format!("http://{}/api/v1/reload", self.admin)).send_empty()?;
        Ok(())
    }

    pub fn set_weight(&self, backend: SocketAddr, weight: u32) -> anyhow::Result<()> {
        let url = format!("http://{}/api/v1/pools/app/backends/{backend}", self.admin);
        self.agent.patch(url).send(format!(r#"{{"weight": {weight}}}"#))?;
        Ok(())
    }

    fn read(&self, url: String) -> anyhow::Result<String> {
        Ok(self.agent.get(url).call()?.body_mut().with_config().limit(1 << 30).read_to_string()?)
    }

    pub fn get(&self) -> anyhow::Result<String> {
        self.read(format!("http://{}/", self.proxy))
    }

    pub fn admin_get(&self, path: &str) -> anyhow::Result<String> {
        self.read(format!("http://{}{path}", self.admin))
    }

    /// Starts wrk; [`WrkReport::wait_for`] collects it.
    pub fn wrk(&self, connections: u32, seconds: u32) -> anyhow::Result<Running> {
        let mut wrk = on_core(1, "wrk");
        wrk.args(["-t1", "-sreport.lua", &format!("-c{connections}"), &format!("-d{seconds}s")]);
        wrk.arg(format!("http://{}/", self.proxy)).current_dir(self.directory.path());
        Ok(Running(wrk.stdout(Stdio::piped()).spawn().context("cannot run wrk")?))
    }
}

impl WrkReport {
    pub fn wait_for(mut wrk: Running) -> anyhow::Result<Self> {
        let output = std::io::read_to_string(wrk.0.stdout.take().context("wrk has no output")?)?;
        let line = output.lines().find_map(|line| line.strip_prefix("report"));
        let numbers = line.into_iter().flat_map(str::split_whitespace).map(str::parse);
        let [requests, errors, micros, p50, p99] = numbers.collect::<Result<Vec<f64>, _>>()?[..]
        else {
            anyhow::bail!("wrk gave no report: {output}");
        };
        Ok(Self {
            requests: requests as u64,
            errors: errors as u64,
            requests_a_second: requests / micros * 1e6,
            p50_ms: p50 / 1e3,
            p99_ms: p99 / 1e3,
        })
    }
}

/// The value of the series that starts with `prefix`.
pub fn metric(metrics: &str, prefix: &str) -> anyhow::Result<f64> {
    let line = metrics.lines().find(|line| line.starts_with(prefix));
    let value = line.and_then(|line| line.rsplit(' ').next());
    Ok(value.with_context(|| format!("no metric {prefix}"))?.parse()?)
}
