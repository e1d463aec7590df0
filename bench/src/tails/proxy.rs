use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::process::{Running, free_address, wait_until};

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    Adaptive,
    AdaptiveWithoutReports,
    Nginx(&'static str),
    Haproxy(&'static str),
}

pub const POLICIES: [Policy; 6] = [
    Policy::Adaptive,
    Policy::AdaptiveWithoutReports,
    Policy::Nginx("least_conn"),
    Policy::Nginx("random two least_conn"),
    Policy::Haproxy("leastconn"),
    Policy::Haproxy("random(2)"),
];

impl Policy {
    pub fn name(self) -> String {
        match self {
            Self::Adaptive => "`adaptive`".into(),
            Self::AdaptiveWithoutReports => "`adaptive`, no reports".into(),
            Self::Nginx(method) => format!("nginx `{method}`"),
            Self::Haproxy(method) => format!("HAProxy `{method}`"),
        }
    }

    /// One process with one thread, and otherwise its defaults.
    pub fn start(self, backends: &[SocketAddr]) -> anyhow::Result<(SocketAddr, Running, TempDir)> {
        let (address, directory) = (free_address()?, TempDir::new()?);
        let each =
            |line: &dyn Fn(&SocketAddr) -> String| backends.iter().map(line).collect::<String>();
        let (program, arguments, config): (PathBuf, &[&str], _) = match self {
            Self::Adaptive | Self::AdaptiveWithoutReports => (
                std::env::current_exe()?.with_file_name("evenkeel"),
                &["run", "-c", "config"],
                format!(
                    "server: {{threads: 1}}\nlisteners: [{{address: {address}}}]\nroutes: [{{pool: app}}]\n\
                     pools: {{app: {{algorithm: adaptive, backends: [{}]}}}}\n",
                    each(&|at| format!("{at}, "))
                ),
            ),
            Self::Nginx(method) => (
                "nginx".into(),
                &["-p", ".", "-c", "config", "-e", "stderr"],
                format!(
                    "daemon off; master_process off; pid pid; events {{ worker_connections 4096; }}\n\
                     http {{ access_log off; upstream app {{ {method}; {} keepalive 256; }}\n\
                     server {{ listen {address}; location / {{ proxy_pass http://app;\n\
                     proxy_http_version 1.1; proxy_set_header Connection ''; }} }} }}\n",
                    each(&|at| format!("server {at}; "))
                ),
            ),
            Self::Haproxy(method) => (
                "haproxy".into(),
                &["-q", "-f", "config"],
                format!(
                    "global\n nbthread 1\n maxconn 2000\nlisten app\n mode http\n bind {address}\n balance {method}\n\
                     http-reuse always\n timeout client 75s\n timeout connect 2s\n timeout server 60s\n{}",
                    each(&|at| format!(" server s{} {at}\n", at.port()))
                ),
            ),
        };
        std::fs::write(directory.path().join("config"), config)?;
        let process = Running(
            Command::new(program)
                .args(arguments)
                .current_dir(directory.path())
                .stderr(Stdio::null())
                .spawn()?,
        );
        wait_until("the proxy listens", || TcpStream::connect(address).is_ok())?;
        Ok((address, process, directory))
    }
}
