//! One nginx that plays every backend.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Context;
use tempfile::TempDir;

use crate::process::{
    LOAD_CORE, Running, free_address, on_cores, raise_descriptor_limit, wait_until,
};

/// Answered with [`LARGE_BYTES`]; any other path with two bytes.
pub const LARGE_PATH: &str = "/large";
const LARGE_BYTES: usize = 100_000;

pub struct Origin {
    address: SocketAddr,
    _process: Running,
    _directory: TempDir,
}

/// Runs `nginx` in the foreground from `directory`. `main` and `http` are directives for those
/// contexts.
pub fn start_nginx(
    mut nginx: Command,
    directory: &Path,
    connections: u64,
    main: &str,
    http: &str,
) -> anyhow::Result<Running> {
    let config = format!(
        "daemon off; pid nginx.pid; error_log stderr crit; {main}
        events {{ worker_connections {connections}; }}
        http {{
          access_log off; keepalive_requests 1000000000; keepalive_timeout 600;
          client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
          uwsgi_temp_path .; scgi_temp_path .;
          {http}
        }}"
    );
    std::fs::write(directory.join("nginx.conf"), config)?;
    // Started as root, its workers become another user.
    std::fs::set_permissions(directory, PermissionsExt::from_mode(0o755))?;
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory);
    nginx.spawn().map(Running).context("cannot run nginx")
}

impl Origin {
    pub fn start() -> anyhow::Result<Self> {
        let (directory, address) = (TempDir::new()?, free_address()?);
        std::fs::write(directory.path().join(&LARGE_PATH[1..]), [b'x'; LARGE_BYTES])?;
        // Only a wildcard listener can answer on thousands of addresses.
        let http = format!(
            "sendfile on; open_file_cache max=1;
            server {{
              listen {} backlog=4096;
              location / {{ return 200 ok; }}
              location = {LARGE_PATH} {{ root .; }}
              location = /status {{ stub_status; }}
            }}",
            address.port()
        );
        let (nginx, connections) = (on_cores(LOAD_CORE, "nginx"), raise_descriptor_limit()?);
        let process =
            start_nginx(nginx, directory.path(), connections, "master_process off;", &http)?;
        wait_until("nginx listens", || TcpStream::connect(address).is_ok())?;
        Ok(Self { address, _process: process, _directory: directory })
    }

    /// Backend `number` is 127.1.0.1 and onward.
    pub fn backend(&self, number: u32) -> SocketAddr {
        (Ipv4Addr::from(0x7f01_0001 + number), self.address.port()).into()
    }

    /// How many requests it has had, this question included.
    pub fn requests(&self) -> anyhow::Result<u64> {
        let status = crate::load::get(&format!("http://{}/status", self.address))?;
        let count = status.lines().nth(2).and_then(|line| line.split_whitespace().nth(2));
        Ok(count.context("nginx gave no count")?.parse()?)
    }
}
