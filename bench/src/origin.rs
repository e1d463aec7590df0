//! One nginx that plays every backend.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use tempfile::TempDir;

use crate::certificate;
use crate::content::{self, LARGE, SMALL_BODY};
use crate::process::{LOAD_CORE, Running, free_address, on_cores, raise_descriptor_limit};

/// The auth service lets in requests with [`CREDENTIALS`], and names [`USER`] in `X-User`.
pub const AUTH_PATH: &str = "/auth";
pub const CREDENTIALS: &str = "Bearer 5f1c9a7e3b2d4c68";
pub const USER: &str = "hana";
/// A backend answers this path with the `X-User` that it was sent.
pub const USER_PATH: &str = "/user";

/// What the backends speak.
#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    /// HTTP/1.1 over TLS 1.3, with one group and one cipher for every proxy.
    Tls,
    /// HTTP/2 without TLS.
    Http2,
}

/// It serves the bodies of [`content`].
pub struct Origin {
    /// It takes plain HTTP/1.1 here, whatever the backends speak.
    pub address: SocketAddr,
    backends_port: u16,
    _process: Running,
    directory: TempDir,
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
    pub fn start(protocol: Protocol) -> anyhow::Result<Self> {
        let (directory, address) = (TempDir::new()?, free_address()?);
        let backends_port = free_address()?.port();
        content::write_origin_files(directory.path())?;
        certificate::write(directory.path())?;
        let speaks = match protocol {
            Protocol::Http1 => "",
            Protocol::Tls => {
                "ssl; ssl_certificate site.pem; ssl_certificate_key site.key; ssl_protocols TLSv1.3;
                ssl_ecdh_curve X25519; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256"
            }
            Protocol::Http2 => "http2",
        };
        // Only a wildcard listener can answer on thousands of addresses. JSON leaves in one write
        // with its head, as an application's would. The auth service's answer has no body, since
        // nginx would close its connection to the service rather than read one.
        let http = format!(
            "open_file_cache max=10; root .;
            server {{
              listen {address} backlog=4096;
              listen {backends_port} backlog=4096 {speaks};
              location / {{ return 200 {SMALL_BODY}; }}
              location = {LARGE} {{ sendfile on; }}
              location /json/ {{ default_type application/json; etag off; }}
              location = {AUTH_PATH} {{
                if ($http_authorization != '{CREDENTIALS}') {{ return 401; }}
                add_header X-User {USER}; return 204;
              }}
              location = {USER_PATH} {{ return 200 $http_x_user; }}
              location = /status {{ stub_status; }}
            }}"
        );
        let (nginx, connections) = (on_cores(LOAD_CORE, "nginx"), raise_descriptor_limit()?);
        let mut process =
            start_nginx(nginx, directory.path(), connections, "master_process off;", &http)?;
        process.wait_until_ready(|| TcpStream::connect(address).is_ok()).context("the origin")?;
        Ok(Self { address, backends_port, _process: process, directory })
    }

    pub fn certificate(&self) -> PathBuf {
        self.directory.path().join("site.pem")
    }

    /// Backend `number` is 127.1.0.1 and onward.
    pub fn backend(&self, number: u32) -> SocketAddr {
        (Ipv4Addr::from(0x7f01_0001 + number), self.backends_port).into()
    }

    /// How many requests it has had, this question included.
    pub fn requests(&self) -> anyhow::Result<u64> {
        let status = crate::load::get(&format!("http://{}/status", self.address))?;
        let count = status.lines().nth(2).and_then(|line| line.split_whitespace().nth(2));
        Ok(count.context("nginx gave no count")?.parse()?)
    }
}
