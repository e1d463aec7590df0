//! A Redis server, and gateways that use it.

use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;

use anyhow::Context;
use tempfile::TempDir;

use crate::load;
use crate::process::{LOAD_CORE, Running, free_address, on_cores};
use crate::rig::metric;

pub struct Store {
    pub process: Running,
    address: SocketAddr,
    _directory: TempDir,
}

pub struct Gateway {
    pub process: Running,
    pub url: String,
    admin: SocketAddr,
    _directory: TempDir,
}

impl Store {
    pub fn start() -> anyhow::Result<Self> {
        let (address, directory) = (free_address()?, TempDir::new()?);
        let mut server = on_cores(LOAD_CORE, "redis-server");
        server.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        server.current_dir(directory.path()).stdout(Stdio::null());
        let mut process = Running(server.spawn().context("cannot run taskset")?);
        process.wait_until_ready(|| TcpStream::connect(address).is_ok()).context("redis-server")?;
        Ok(Self { process, address, _directory: directory })
    }
}

impl Gateway {
    /// Starts a gateway whose only route has a `rate_limit` with the keys in `limit`.
    pub fn start(store: &Store, limit: &str) -> anyhow::Result<Self> {
        let (proxy, admin, directory) = (free_address()?, free_address()?, TempDir::new()?);
        let config = format!(
            "server: {{threads: 1, store: {{url: 'redis://{}'}}}}\nadmin: {{address: {admin}}}\n\
             listeners: [{{address: {proxy}}}]\nroutes: [{{respond: {{}}, rate_limit: {{{limit}}}}}]\n",
            store.address
        );
        std::fs::write(directory.path().join("evenkeel.yaml"), config)?;
        let mut command = on_cores("0", std::env::current_exe()?.with_file_name("evenkeel"));
        command.args(["run", "-c", "evenkeel.yaml"]).current_dir(directory.path());
        let mut process = Running(command.env("EVENKEEL_LOG", "off,evenkeel=error").spawn()?);
        process.wait_until_ready(|| load::get(&format!("http://{admin}/readyz")).is_ok())?;
        Ok(Self { process, url: format!("http://{proxy}/"), admin, _directory: directory })
    }

    /// The commands that the gateway has sent to the store.
    pub fn commands(&self) -> anyhow::Result<f64> {
        metric(&self.metrics()?, "evenkeel_store_commands_total")
    }

    /// The requests that the gateway has judged alone, for one of `causes`.
    pub fn fallbacks(&self, causes: &[&str]) -> anyhow::Result<f64> {
        let metrics = self.metrics()?;
        let of =
            |cause| metric(&metrics, &format!("evenkeel_store_fallbacks_total{{cause=\"{cause}\""));
        causes.iter().map(of).sum()
    }

    fn metrics(&self) -> anyhow::Result<String> {
        load::get(&format!("http://{}/metrics", self.admin))
    }
}
