//! A backend process. A POST to `/behave` changes how it behaves.

use std::collections::VecDeque;
use std::hint::black_box;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use clap::Parser;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use parking_lot::Mutex;

#[derive(clap::Args)]
pub struct BackendProcess {
    address: SocketAddr,
    #[command(flatten)]
    behaviour: Behaviour,
}

#[derive(Parser, Clone, Copy)]
struct Behaviour {
    /// Modelled CPU is `foreign` plus the last second's requests over this
    #[arg(long, default_value_t = 500.0)]
    capacity: f64,
    #[arg(long, default_value_t = 0.0)]
    foreign: f64,
    /// Answer 503 above this CPU
    #[arg(long)]
    max_cpu: Option<f64>,
    /// Answer 429 above this many requests a second
    #[arg(long)]
    max_qps: Option<f64>,
    /// Answer 500 at once, and report 2% CPU
    #[arg(long)]
    fail: bool,
    /// Never answer
    #[arg(long)]
    hang: bool,
    /// Really compute this many thousand steps a request, and report the process's real CPU
    #[arg(long)]
    burn: Option<u32>,
}

struct Machine {
    address: SocketAddr,
    behaviour: Behaviour,
    served: VecDeque<Instant>,
    /// The process's CPU time, over the last second.
    usage: VecDeque<(Instant, f64)>,
}

type Shared = Arc<Mutex<Machine>>;

impl BackendProcess {
    pub fn serve(self) -> anyhow::Result<()> {
        let machine = Machine {
            address: self.address,
            behaviour: self.behaviour,
            served: VecDeque::new(),
            usage: VecDeque::new(),
        };
        let routes = Router::new()
            .route("/", get(answer))
            .route("/behave", post(behave))
            .with_state(Arc::new(Mutex::new(machine)));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            Ok(axum::serve(tokio::net::TcpListener::bind(self.address).await?, routes).await?)
        })
    }
}

async fn behave(State(machine): State<Shared>, flags: String) -> StatusCode {
    let parsed = Behaviour::try_parse_from(["behave"].into_iter().chain(flags.split_whitespace()));
    parsed
        .map(|new| machine.lock().behaviour = new)
        .map_or(StatusCode::BAD_REQUEST, |()| StatusCode::OK)
}

async fn answer(State(machine): State<Shared>) -> Response {
    if machine.lock().behaviour.hang {
        std::future::pending::<()>().await;
    }
    let mut machine = machine.lock();
    let (status, cpu) = machine.work();
    let report = format!("TEXT cpu_utilization={cpu:.4}");
    let for_the_client = [("x-cpu", cpu.to_string()), ("x-backend", machine.address.to_string())];
    (status, [("endpoint-load-metrics", report)], for_the_client, ()).into_response()
}

impl Machine {
    fn work(&mut self) -> (StatusCode, f64) {
        let Behaviour { capacity, foreign, max_cpu, max_qps, fail, burn, .. } = self.behaviour;
        let now = Instant::now();
        let is_old = |time: Instant| now - time > Duration::from_secs(1);
        if let Some(thousands) = burn {
            (0..thousands * 1_000)
                .fold(1_u64, |x, _| black_box(x.wrapping_mul(6_364_136_223_846_793_005) ^ x >> 29));
            let used = getrusage(UsageWho::RUSAGE_SELF).map_or(0.0, |usage| {
                (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
            });
            while self.usage.pop_front_if(|&mut (time, _)| is_old(time)).is_some() {}
            let cpu = self
                .usage
                .front()
                .map_or(0.0, |&(then, was)| (used - was) / then.elapsed().as_secs_f64());
            self.usage.push_back((Instant::now(), used));
            return (StatusCode::OK, cpu);
        }
        while self.served.pop_front_if(|&mut time| is_old(time)).is_some() {}
        let qps = self.served.len() as f64;
        let cpu = (foreign + qps / capacity).min(1.0);
        if fail {
            (StatusCode::INTERNAL_SERVER_ERROR, 0.02)
        } else if max_cpu.is_some_and(|max| cpu >= max) {
            (StatusCode::SERVICE_UNAVAILABLE, cpu)
        } else if max_qps.is_some_and(|max| qps >= max) {
            (StatusCode::TOO_MANY_REQUESTS, cpu)
        } else {
            self.served.push_back(now);
            (StatusCode::OK, cpu)
        }
    }
}
