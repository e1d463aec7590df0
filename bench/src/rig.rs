//! The real binary in front of one nginx that plays every backend, on loopback.
//!
//! The gateway has one request thread and is pinned to the first core. nginx and wrk share the second.

use std::net::SocketAddr;
use std::ops::Range;
use std::process::Command;

use anyhow::Context;
use tempfile::TempDir;

use crate::load::{self, Load};
use crate::origin::{Origin, Protocol};
use crate::process::{Running, free_address, on_cores, wait_until};

pub struct Rig {
    pub proxy: SocketAddr,
    /// Of the pool, in YAML's flow style.
    pub more_settings: &'static str,
    /// With more than one, the gateway may use every core.
    pub threads: u32,
    admin: SocketAddr,
    origin: Origin,
    agent: ureq::Agent,
    directory: TempDir,
    gateway: Option<Running>,
}

impl Rig {
    pub fn new() -> anyhow::Result<Self> {
        let agent = load::agent();
        let (proxy, admin) = (free_address()?, free_address()?);
        Ok(Self {
            proxy,
            more_settings: "keepalive: true",
            threads: 1,
            admin,
            origin: Origin::start(Protocol::Http1)?,
            agent,
            directory: TempDir::new()?,
            gateway: None,
        })
    }

    pub fn backend(&self, number: u32) -> SocketAddr {
        self.origin.backend(number)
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
        let Self { proxy, admin, more_settings: more, threads, .. } = self;
        let pool = format!(
            "{{algorithm: {algorithm}, {more}, discovery: [{{type: file, path: app.yaml, allow_empty: true}}]}}"
        );
        let config = format!(
            "server: {{threads: {threads}}}\nadmin: {{address: {admin}}}\nlisteners: [{{address: {proxy}}}]\n\
             routes: [{{pool: app}}]\npools: {{app: {pool}}}\n"
        );
        std::fs::write(self.directory.path().join("evenkeel.yaml"), config)
    }

    /// Replaces the gateway with a new one, and returns the moment that it is ready.
    pub fn start(&mut self, algorithm: &str) -> anyhow::Result<()> {
        self.gateway = None;
        self.configure(algorithm)?;
        let program = std::env::current_exe()?.with_file_name("evenkeel");
        let mut gateway =
            if self.threads == 1 { on_cores("0", program) } else { Command::new(program) };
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

    pub fn get(&self) -> anyhow::Result<String> {
        load::read(&self.agent, &format!("http://{}/", self.proxy))
    }

    pub fn admin_get(&self, path: &str) -> anyhow::Result<String> {
        load::read(&self.agent, &format!("http://{}{path}", self.admin))
    }

    pub fn wrk(&self, connections: u32, seconds: u32) -> anyhow::Result<Load> {
        Load::wrk(&format!("http://{}/", self.proxy), "", connections, seconds)
    }
}

/// The value of the series that starts with `prefix`.
pub fn metric(metrics: &str, prefix: &str) -> anyhow::Result<f64> {
    let line = metrics.lines().find(|line| line.starts_with(prefix));
    let value = line.and_then(|line| line.rsplit(' ').next());
    Ok(value.with_context(|| format!("no metric {prefix}"))?.parse()?)
}
