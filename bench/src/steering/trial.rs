//! A gateway with default settings, three backend processes, and requests at a fixed rate.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::process::{Running, free_address, wait_until};
use crate::rig::metric;

pub struct Trial {
    addresses: [SocketAddr; 3],
    backends: [Option<Running>; 3],
    admin: SocketAddr,
    client: reqwest::Client,
    tally: Arc<Mutex<Tally>>,
    directory: TempDir,
    _traffic: JoinSet<()>,
    _gateway: Running,
}

/// What clients saw.
#[derive(Default)]
struct Tally {
    ended: f64,
    failed: f64,
    /// The sum and count of the CPU figures in each backend's answers.
    cpu: [(f64, f64); 3],
}

/// A stretch of time. All in percent.
pub struct Observed {
    /// The first backend's part of all attempts.
    pub share: f64,
    pub failed: f64,
    pub cpu: [f64; 3],
}

impl Trial {
    /// `behaviours` are flags of the backend process, and `settings` more of the pool's.
    pub fn start(
        behaviours: [&str; 3],
        settings: &str,
        requests_a_second: u32,
    ) -> anyhow::Result<Self> {
        let directory = TempDir::new()?;
        let addresses = [free_address()?, free_address()?, free_address()?];
        let mut backends = [None, None, None];
        for index in 0..3 {
            backends[index] = Some(start_backend(addresses[index], behaviours[index])?);
        }
        list(&directory, &addresses)?;
        let (proxy, admin) = (free_address()?, free_address()?);
        let config = format!(
            "server: {{threads: 1}}\nadmin: {{address: {admin}}}\nlisteners: [{{address: {proxy}}}]\n\
             routes: [{{pool: app}}]\npools: {{app: {{discovery: [{{type: file, path: app.yaml}}], {settings}}}}}\n"
        );
        std::fs::write(directory.path().join("evenkeel.yaml"), config)?;
        let mut gateway = Command::new(std::env::current_exe()?.with_file_name("evenkeel"));
        gateway
            .args(["run", "-c", "evenkeel.yaml"])
            .current_dir(directory.path())
            .env("EVENKEEL_LOG", "off");
        let _gateway = Running(gateway.spawn()?);
        wait_until("the gateway listens", || std::net::TcpStream::connect(proxy).is_ok())?;

        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
        let (tally, mut _traffic) = (Arc::default(), JoinSet::new());
        _traffic.spawn(send(
            client.clone(),
            proxy,
            addresses,
            requests_a_second,
            Arc::clone(&tally),
        ));
        Ok(Self { addresses, backends, admin, client, tally, directory, _traffic, _gateway })
    }

    /// Changes the first backend's behaviour.
    pub async fn behave(&self, flags: &str) -> anyhow::Result<()> {
        let request = self.client.post(format!("http://{}/behave", self.addresses[0]));
        request.body(flags.to_owned()).send().await?.error_for_status()?;
        Ok(())
    }

    /// Kills the first backend with SIGKILL, or starts it anew.
    pub fn set_alive(&mut self, is_alive: bool) -> anyhow::Result<()> {
        self.backends[0] = is_alive.then(|| start_backend(self.addresses[0], "")).transpose()?;
        Ok(())
    }

    pub fn set_listed(&self, is_listed: bool) -> anyhow::Result<()> {
        Ok(list(&self.directory, &self.addresses[usize::from(!is_listed)..])?)
    }

    pub async fn observe(&self, seconds: u64) -> anyhow::Result<Observed> {
        let before = self.attempts().await?;
        *self.tally.lock() = Tally::default();
        sleep(Duration::from_secs(seconds)).await;
        let after = self.attempts().await?;
        let attempts: Vec<f64> =
            after.iter().zip(before).map(|(after, before)| (after - before).max(0.0)).collect();
        let tally = self.tally.lock();
        Ok(Observed {
            share: 100.0 * attempts[0] / attempts.iter().sum::<f64>(),
            failed: 100.0 * tally.failed / tally.ended,
            cpu: tally.cpu.map(|(sum, count)| 100.0 * sum / count),
        })
    }

    /// Seconds until the first backend has had 90% of an even share for a whole second.
    pub async fn time_to_recover(&self) -> anyhow::Result<Option<u64>> {
        for second in 1..=60 {
            if self.observe(1).await?.share >= 30.0 {
                return Ok(Some(second));
            }
        }
        Ok(None)
    }

    async fn attempts(&self) -> anyhow::Result<[f64; 3]> {
        let metrics =
            self.client.get(format!("http://{}/metrics", self.admin)).send().await?.text().await?;
        let series = |address| {
            format!(r#"evenkeel_backend_requests_total{{pool="app",backend="{address}"}}"#)
        };
        Ok(self.addresses.map(|address| metric(&metrics, &series(address)).unwrap_or(0.0)))
    }
}

fn start_backend(address: SocketAddr, flags: &str) -> anyhow::Result<Running> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["backend", &address.to_string()]).args(flags.split_whitespace());
    let backend = Running(command.spawn().context("cannot start a backend")?);
    wait_until("a backend listens", || std::net::TcpStream::connect(address).is_ok())?;
    Ok(backend)
}

fn list(directory: &TempDir, addresses: &[SocketAddr]) -> std::io::Result<()> {
    std::fs::write(directory.path().join("app.yaml"), format!("{addresses:?}"))
}

/// Sends on schedule, however slow the answers are.
async fn send(
    client: reqwest::Client,
    proxy: SocketAddr,
    backends: [SocketAddr; 3],
    rate: u32,
    tally: Arc<Mutex<Tally>>,
) {
    let (mut ticks, mut requests) =
        (tokio::time::interval(Duration::from_secs(1) / rate), JoinSet::new());
    loop {
        ticks.tick().await;
        while requests.try_join_next().is_some() {}
        let (request, tally) = (client.get(format!("http://{proxy}/")).send(), tally.clone());
        requests.spawn(async move {
            let response = request.await.and_then(reqwest::Response::error_for_status);
            let mut tally = tally.lock();
            tally.ended += 1.0;
            tally.failed += f64::from(response.is_err());
            let said = |name| response.as_ref().ok()?.headers().get(name)?.to_str().ok();
            let index =
                backends.iter().position(|backend| said("x-backend") == Some(&backend.to_string()));
            if let Some((index, cpu)) =
                index.zip(said("x-cpu").and_then(|cpu| cpu.parse::<f64>().ok()))
            {
                tally.cpu[index] = (tally.cpu[index].0 + cpu, tally.cpu[index].1 + 1.0);
            }
        });
    }
}
