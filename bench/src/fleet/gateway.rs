//! One gateway of the fleet.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::ensure;
use tempfile::TempDir;

use super::backends::Backends;
use crate::load;
use crate::process::{Running, free_address};
use crate::rig::metric;

/// Requests for this path all have the same key in a shared limit that they stay under.
pub const BUSY_KEY: &str = "/busy";
/// Each request for this path has a key of its own in a shared limit.
pub const NEW_KEYS: &str = "/new";

pub struct Gateway {
    proxy: SocketAddr,
    admin: SocketAddr,
    store: SocketAddr,
    process: Option<Running>,
    directory: TempDir,
}

impl Gateway {
    /// Returns once the gateway is ready. It has no health check yet.
    pub fn start(backends: &Backends, store: SocketAddr) -> anyhow::Result<Self> {
        let (proxy, admin, directory) = (free_address()?, free_address()?, TempDir::new()?);
        let listing: String = backends.addresses.iter().map(|own| format!("- {own}\n")).collect();
        std::fs::write(directory.path().join("app.yaml"), listing)?;
        let mut gateway = Self { proxy, admin, store, process: None, directory };
        gateway.configure("", "all")?;
        let mut command = Command::new(std::env::current_exe()?.with_file_name("evenkeel"));
        command.args(["run", "-c", "evenkeel.yaml"]).current_dir(gateway.directory.path());
        let mut process = Running(command.env("EVENKEEL_LOG", "off,evenkeel=error").spawn()?);
        process.wait_until_ready(|| load::get(&format!("http://{admin}/readyz")).is_ok())?;
        gateway.process = Some(process);
        Ok(gateway)
    }

    /// The timeouts are long, so that a slow machine changes no count.
    fn configure(&self, pool_settings: &str, per_backend: &str) -> std::io::Result<()> {
        let Self { proxy, admin, store, .. } = self;
        let config = format!(
            "server: {{threads: 4, store: {{url: 'redis://{store}', timeout: 5s}}}}
admin: {{address: {admin}}}
metrics: {{per_backend: {per_backend}}}
listeners: [{{address: {proxy}}}]
routes:
  - {{path: {BUSY_KEY}, respond: {{body: ok}}, rate_limit: {{per_second: 10000, burst: 10000, shared: true}}}}
  - {{path: {NEW_KEYS}, respond: {{body: ok}}, rate_limit: {{per_second: 10, key: '{{request_id}}', shared: true}}}}
  - pool: app
pools:
  app: {{discovery: [{{type: file, path: app.yaml}}], timeouts: {{upstream_idle: 10m}}, {pool_settings}}}
"
        );
        std::fs::write(self.directory.path().join("evenkeel.yaml"), config)
    }

    /// `pool_settings` are in YAML's flow style.
    pub fn reload(&self, pool_settings: &str, per_backend: &str) -> anyhow::Result<()> {
        self.configure(pool_settings, per_backend)?;
        load::agent().post(format!("http://{}/api/v1/reload", self.admin)).send_empty()?;
        Ok(())
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.proxy)
    }

    /// The series in one scrape.
    pub fn series(&self) -> anyhow::Result<usize> {
        Ok(self.metrics()?.lines().filter(|line| !line.starts_with('#')).count())
    }

    /// How often the gateway means to probe each backend.
    pub fn probe_interval_seconds(&self) -> anyhow::Result<f64> {
        metric(&self.metrics()?, "evenkeel_health_check_interval_seconds")
    }

    /// Fails if the gateway has ever limited alone, which would hide load from the store.
    pub fn check_no_fallbacks(&self) -> anyhow::Result<()> {
        for line in self.metrics()?.lines() {
            let is_fallbacks = line.starts_with("evenkeel_store_fallbacks_total");
            ensure!(
                !is_fallbacks || line.ends_with(" 0"),
                "a gateway did without the store: {line}"
            );
        }
        Ok(())
    }

    fn metrics(&self) -> anyhow::Result<String> {
        load::get(&format!("http://{}/metrics", self.admin))
    }
}
