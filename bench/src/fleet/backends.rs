//! One nginx that plays the fleet's backends, and counts what reaches them.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

use tempfile::TempDir;

use crate::origin::start_nginx;
use crate::process::{Running, free_address, raise_descriptor_limit};

pub const BACKENDS: u32 = 2_000;
/// Each holds a part of the connections, which together may exceed one process's limit of descriptors.
const WORKERS: u32 = 3;
/// The state of an open connection in /proc/net/tcp.
const ESTABLISHED: &str = "01";

pub struct Backends {
    pub addresses: Vec<SocketAddr>,
    _process: Running,
    directory: TempDir,
}

impl Backends {
    /// The backends are 127.1.0.1 and onward, all on one port.
    pub fn start() -> anyhow::Result<Self> {
        let (directory, port) = (TempDir::new()?, free_address()?.port());
        let address = |number| SocketAddr::from((Ipv4Addr::from(0x7f01_0001 + number), port));
        let addresses: Vec<_> = (0..BACKENDS).map(address).collect();
        let listens: String =
            addresses.iter().map(|address| format!("listen {address} reuseport;\n")).collect();
        let http = format!(
            "log_format probe $server_addr;
            server {{
              {listens}
              location / {{ return 200 ok; }}
              location = /healthz {{ access_log probes.log probe; return 200 ok; }}
            }}"
        );
        let (main, connections) =
            (format!("worker_processes {WORKERS};"), raise_descriptor_limit()?);
        let mut process =
            start_nginx(Command::new("nginx"), directory.path(), connections, &main, &http)?;
        process.wait_until_ready(|| TcpStream::connect(address(BACKENDS - 1)).is_ok())?;
        Ok(Self { addresses, _process: process, directory })
    }

    /// The health checks so far, at all backends together.
    pub fn probes(&self) -> anyhow::Result<usize> {
        Ok(std::fs::read_to_string(self.directory.path().join("probes.log"))?.lines().count())
    }

    /// The connections that all backends together hold, as the kernel lists them.
    pub fn open_connections(&self) -> anyhow::Result<usize> {
        let port = format!(":{:04X}", self.addresses[0].port());
        let is_open = |line: &&str| {
            let mut fields = line.split_whitespace();
            let (local, remote, state) = (fields.nth(1), fields.next(), fields.next());
            // A gateway's end of a connection may happen to have the backends' port too.
            state == Some(ESTABLISHED)
                && local.is_some_and(|local| local.ends_with(&port))
                && remote.is_some_and(|remote| !remote.ends_with(&port))
        };
        Ok(std::fs::read_to_string("/proc/net/tcp")?.lines().filter(is_open).count())
    }
}
