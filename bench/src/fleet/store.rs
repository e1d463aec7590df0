//! The fleet's Redis, and its own counts of what it is asked.

use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use anyhow::Context;
use tempfile::TempDir;

use crate::process::{Running, free_address};

pub struct Store {
    pub address: SocketAddr,
    _process: Running,
    _directory: TempDir,
}

impl Store {
    pub fn start() -> anyhow::Result<Self> {
        let (directory, address) = (TempDir::new()?, free_address()?);
        let mut redis = Command::new("redis-server");
        redis.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
        redis.current_dir(directory.path()).stdout(Stdio::null());
        let mut process = Running(redis.spawn().context("cannot run redis-server")?);
        process.wait_until_ready(|| TcpStream::connect(address).is_ok())?;
        Ok(Self { address, _process: process, _directory: directory })
    }

    /// The commands so far. Redis counts each call of a script, and each command that the script runs.
    pub fn commands(&self) -> anyhow::Result<u64> {
        self.info("total_commands_processed:")
    }

    /// The open connections, without the one that asks.
    pub fn connections(&self) -> anyhow::Result<u64> {
        Ok(self.info("connected_clients:")? - 1)
    }

    /// The number that follows `prefix` in the answer to INFO.
    fn info(&self, prefix: &str) -> anyhow::Result<u64> {
        let mut client = Command::new("redis-cli");
        client.args(["-h", "127.0.0.1", "-p", &self.address.port().to_string(), "info"]);
        let info = String::from_utf8(client.output().context("cannot run redis-cli")?.stdout)?;
        let value = info.lines().find_map(|line| line.strip_prefix(prefix));
        Ok(value.with_context(|| format!("Redis gave no {prefix}"))?.parse()?)
    }
}
