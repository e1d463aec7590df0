use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use tempfile::TempDir;

use crate::process::{Running, free_address, wait_until};

#[derive(Clone, Copy)]
pub enum Kind {
    Evenkeel,
    Haproxy,
}

pub struct Limits {
    /// For each backend; 0 is none.
    pub max_conns: u32,
    pub max_connections: u32,
}

pub struct Proxy {
    pub address: SocketAddr,
    kind: Kind,
    directory: TempDir,
    process: Running,
}

impl Proxy {
    pub fn start(kind: Kind, backends: &[SocketAddr], limits: Limits) -> anyhow::Result<Self> {
        let (Limits { max_conns, max_connections }, address) = (limits, free_address()?);
        let each =
            |line: &dyn Fn(&SocketAddr) -> String| backends.iter().map(line).collect::<String>();
        let config = match kind {
            Kind::Evenkeel => format!(
                "server: {{threads: 1, max_connections: {max_connections}}}\n\
                 listeners: [{{address: {address}}}]\nroutes: [{{pool: app}}]\n\
                 pools: {{app: {{queue: {{}}, backends: [{}]}}}}\n",
                each(&|at| format!("{{address: {at}, max_conns: {max_conns}}}, "))
            ),
            Kind::Haproxy => format!(
                "global\n nbthread 1\n maxconn {max_connections}\n\
                 stats socket unix@admin.sock expose-fd listeners\n\
                 listen app\n mode http\n bind {address}\n option idle-close-on-response\n\
                 timeout client 75s\n timeout connect 2s\n timeout server 60s\n timeout queue 5s\n{}",
                each(&|at| format!(" server s{} {at} maxconn {max_conns}\n", at.port()))
            ),
        };
        let directory = TempDir::new()?;
        std::fs::write(directory.path().join("config"), config)?;
        let process = spawn(kind, &directory, &[])?;
        wait_until("the proxy listens", || TcpStream::connect(address).is_ok())?;
        Ok(Self { address, kind, directory, process })
    }

    /// Starts a successor, and returns once the old process has ended.
    pub async fn upgrade(&mut self) -> anyhow::Result<()> {
        let pid = self.process.0.id().to_string();
        let flags = match self.kind {
            Kind::Evenkeel => &["--upgrade"][..],
            Kind::Haproxy => &["-x", "admin.sock", "-sf", &pid],
        };
        let mut old =
            std::mem::replace(&mut self.process, spawn(self.kind, &self.directory, flags)?);
        let ended = async {
            while matches!(old.0.try_wait(), Ok(None)) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(40), ended).await.context("the old process stays")
    }
}

fn spawn(kind: Kind, directory: &TempDir, flags: &[&str]) -> anyhow::Result<Running> {
    let (program, arguments) = match kind {
        Kind::Evenkeel => {
            (std::env::current_exe()?.with_file_name("evenkeel"), ["run", "-c", "config"])
        }
        Kind::Haproxy => ("haproxy".into(), ["-q", "-f", "config"]),
    };
    let mut command = Command::new(program);
    command.args(arguments).args(flags).current_dir(directory.path()).stderr(Stdio::null());
    Ok(Running(command.spawn()?))
}
