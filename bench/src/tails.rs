//! `adaptive` beside nginx's and HAProxy's load-aware policies, on backends that queue.

mod backend;
mod proxy;

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::try_join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

pub use self::backend::Workers;
use self::backend::{MEAN_WORK, WORKERS};
use self::proxy::{POLICIES, Policy};
use crate::page::table;
use crate::process::Running;

const BACKENDS: usize = 10;
const LOAD: f64 = 0.7;
const WARM_UP: Duration = Duration::from_secs(8);
const MEASURED: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(300);

struct Scenario {
    name: &'static str,
    /// The flags of the backend at an index.
    flags: fn(usize) -> &'static str,
    has_pauses: bool,
}

const SCENARIOS: [Scenario; 4] = [
    Scenario {
        name: "Speeds 0.6, 1 and 1.4",
        flags: |index| ["", "--speed 0.6", "--speed 1.4"][index % 3],
        has_pauses: false,
    },
    Scenario {
        name: "One waits 200 ms for a disk",
        flags: |index| if index == 0 { "--wait-ms 200" } else { "" },
        has_pauses: false,
    },
    Scenario { name: "Each second, one is stopped for 300 ms", flags: |_| "", has_pauses: true },
    Scenario {
        name: "One fails half its requests at once",
        flags: |index| if index == 0 { "--failing 0.5" } else { "" },
        has_pauses: false,
    },
];

pub fn run() -> anyhow::Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut rows = Vec::new();
    for scenario in &SCENARIOS {
        for gateways in [1, 8] {
            // All policies run at once, each on its own processes, so that they meet the same noise.
            let start = |policy| Trial::start(policy, scenario, gateways);
            let trials = POLICIES.into_iter().map(start).collect::<anyhow::Result<Vec<_>>>()?;
            let cells = runtime
                .block_on(try_join_all(trials.iter().map(|trial| trial.measure(scenario))))?;
            rows.push(format!("{} | {gateways} | {}", scenario.name, cells.join(" | ")));
        }
    }
    let head = format!("Backends | Gateways | {}", POLICIES.map(Policy::name).join(" | "));
    println!("## Tail latency beside nginx and HAProxy\n\n{}", table(&head, rows));
    Ok(())
}

struct Trial {
    backends: Vec<Running>,
    gateways: Vec<(SocketAddr, Running, tempfile::TempDir)>,
}

impl Trial {
    fn start(policy: Policy, scenario: &Scenario, gateways: usize) -> anyhow::Result<Self> {
        let backend = |index| Workers::spawn((scenario.flags)(index), policy == Policy::Adaptive);
        let (addresses, backends): (Vec<_>, _) =
            (0..BACKENDS).map(backend).collect::<anyhow::Result<_>>()?;
        let gateways =
            (0..gateways).map(|_| policy.start(&addresses)).collect::<anyhow::Result<_>>()?;
        Ok(Self { backends, gateways })
    }

    /// The p99 of the requests served, and the share of errors.
    async fn measure(&self, scenario: &Scenario) -> anyhow::Result<String> {
        let (mut latencies, failed) = tokio::select! {
            outcome = self.send() => outcome?,
            Err(error) = self.pause(), if scenario.has_pauses => return Err(error),
        };
        let (rank, errors) = (
            latencies.len() * 99 / 100,
            100.0 * f64::from(failed) / (latencies.len() as f64 + f64::from(failed)),
        );
        anyhow::ensure!(!latencies.is_empty(), "no request was served");
        Ok(format!("{} ms, {errors:.2}%", latencies.select_nth_unstable(rank).1.as_millis()))
    }

    /// Every policy gets the same requests at the same times, each with its own amount of work.
    async fn send(&self) -> anyhow::Result<(Vec<Duration>, u32)> {
        let client =
            reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(10)).build()?;
        let gap = MEAN_WORK.div_f64(LOAD * (BACKENDS * WORKERS) as f64);
        let (mut rng, mut requests, start) =
            (SmallRng::seed_from_u64(1), JoinSet::new(), Instant::now());
        let mut due = start;
        while due < start + WARM_UP + MEASURED {
            due += gap.mul_f64(rng.sample(Exp1));
            let gateway = self.gateways[rng.random_range(0..self.gateways.len())].0;
            let request =
                client.get(format!("http://{gateway}/?{}", backend::work(&mut rng).as_micros()));
            sleep_until(due).await;
            requests.spawn(async move {
                let is_served = async {
                    request.send().await.ok()?.error_for_status().ok()?.bytes().await.ok()
                }
                .await
                .is_some();
                (due >= start + WARM_UP).then(|| is_served.then(|| due.elapsed()))
            });
        }
        let measured: Vec<_> = requests.join_all().await.into_iter().flatten().collect();
        Ok((
            measured.iter().flatten().copied().collect(),
            measured.iter().filter(|own| own.is_none()).count() as u32,
        ))
    }

    async fn pause(&self) -> anyhow::Result<()> {
        let mut rng = SmallRng::seed_from_u64(2);
        loop {
            let id = Pid::from_raw(self.backends[rng.random_range(0..BACKENDS)].0.id() as i32);
            kill(id, Signal::SIGSTOP)?;
            sleep(PAUSE).await;
            kill(id, Signal::SIGCONT)?;
            sleep(Duration::from_secs(1) - PAUSE).await;
        }
    }
}
