//! A backend process with a few workers and a queue. A worker sleeps in place of computing, so that sixty
//! such backends fit on two cores.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{RawQuery, State};
use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use parking_lot::Mutex;
use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::process::{Running, free_address, wait_until};

pub const WORKERS: usize = 4;
pub const MEAN_WORK: Duration = Duration::from_millis(50);
const SIGMA: f64 = 0.5;

#[derive(clap::Args)]
pub struct Workers {
    address: SocketAddr,
    #[arg(long, default_value_t = 1.0)]
    speed: f64,
    /// Wait this long for each request, without holding a worker
    #[arg(long, default_value_t = 0)]
    wait_ms: u64,
    /// Answer this share of requests with 500 at once
    #[arg(long, default_value_t = 0.0)]
    failing: f64,
    /// Report the last second's use of the workers as CPU
    #[arg(long)]
    report: bool,
}

struct Machine {
    flags: Workers,
    workers: Semaphore,
    done: Mutex<VecDeque<(Instant, Duration)>>,
}

/// Log-normal.
pub fn work(rng: &mut impl Rng) -> Duration {
    MEAN_WORK.mul_f64((SIGMA * rng.sample::<f64, _>(StandardNormal) - SIGMA * SIGMA / 2.0).exp())
}

impl Workers {
    pub fn spawn(flags: &str, reports: bool) -> anyhow::Result<(SocketAddr, Running)> {
        let (address, mut command) = (free_address()?, Command::new(std::env::current_exe()?));
        command
            .args(["workers", &address.to_string()])
            .args(flags.split_whitespace())
            .args(reports.then_some("--report"));
        let process = Running(command.spawn()?);
        wait_until("the backend listens", || TcpStream::connect(address).is_ok())?;
        Ok((address, process))
    }

    pub fn serve(self) -> anyhow::Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let socket = tokio::net::TcpListener::bind(self.address).await?;
            let machine =
                Machine { flags: self, workers: Semaphore::new(WORKERS), done: Mutex::default() };
            Ok(axum::serve(
                socket,
                axum::Router::new().fallback(answer).with_state(Arc::new(machine)),
            )
            .await?)
        })
    }
}

/// The query is the request's work, in microseconds.
async fn answer(State(machine): State<Arc<Machine>>, RawQuery(query): RawQuery) -> Response {
    let Machine { flags, workers, done } = &*machine;
    if rand::random_bool(flags.failing) {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    }
    let work = Duration::from_micros(query.and_then(|micros| micros.parse().ok()).unwrap_or(0))
        .div_f64(flags.speed);
    let worker = workers.acquire().await;
    sleep(work).await;
    drop(worker);
    if flags.wait_ms > 0 {
        sleep(Duration::from_millis(flags.wait_ms)).await;
    }
    let mut done = done.lock();
    done.push_back((Instant::now(), work));
    while done.pop_front_if(|(at, _)| at.elapsed() > Duration::from_secs(1)).is_some() {}
    let cpu = done.iter().map(|(_, work)| work.as_secs_f64()).sum::<f64>() / WORKERS as f64;
    let report =
        flags.report.then(|| ("endpoint-load-metrics", format!("TEXT cpu_utilization={cpu:.3}")));
    (AppendHeaders(report), "ok").into_response()
}
