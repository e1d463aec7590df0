mod meter;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use evenkeel_policy::load_report::ORCA;
use http::StatusCode;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval};

use self::meter::Meter;
use crate::telemetry::init_log;

/// The mean spans this many steps: one second.
const STEPS: usize = 4;
const STEP: Duration = Duration::from_millis(250);
/// To a gateway 0 means unknown, so an idle machine reports this.
const LEAST: f64 = 0.001;

/// Report this host's or a cgroup's CPU use, for backends that cannot
///
/// Serves a 1 s mean at /load. Point a pool at it with `ralb: {poll: {port: 9903}}`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # The whole host
  evenkeel agent
  # One service, against its CPU quota
  evenkeel agent --cgroup /sys/fs/cgroup/system.slice/app.service
  # The container that it runs in
  evenkeel agent --cgroup")]
pub struct Agent {
    /// Where to listen; gateways ask at the backend's IP address
    #[arg(long, value_name = "IP:PORT", default_value = "0.0.0.0:9903")]
    listen: SocketAddr,
    /// Measure this cgroup against its quota, not the host. With no DIRECTORY, a container's own
    #[arg(long, value_name = "DIRECTORY", num_args = 0..=1, default_missing_value = "/sys/fs/cgroup")]
    cgroup: Option<PathBuf>,
}

/// The latest mean, or why there is none.
type Latest = Result<f64, String>;

impl Agent {
    pub async fn execute(self) -> anyhow::Result<()> {
        let _flush = init_log("info");
        // As the first process of a container, it gets no signal that it does not handle.
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let meter = self.cgroup.map_or(Meter::Host, Meter::Cgroup);
        meter.read()?;
        let socket = tokio::net::TcpListener::bind(self.listen).await;
        let socket = socket.with_context(|| format!("cannot listen on {}", self.listen))?;
        tracing::info!(address = %socket.local_addr()?, "agent listening");

        let (publish, latest) = watch::channel(Err("still measuring".to_owned()));
        let routes = Router::new().route("/load", get(async move || respond(&latest.borrow())));
        tokio::select! {
            served = axum::serve(socket, routes).into_future() => served?,
            () = measure(&meter, &publish) => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        Ok(())
    }
}

fn respond(latest: &Latest) -> Response {
    match latest {
        Ok(cpu) => {
            let report = format!("TEXT cpu_utilization={:.3}", cpu.max(LEAST));
            ([(ORCA, report.clone())], report + "\n").into_response()
        }
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")).into_response(),
    }
}

/// Never gives up: a service's cgroup goes and comes back when the service restarts.
async fn measure(meter: &Meter, publish: &watch::Sender<Latest>) {
    let mut ticks = interval(STEP);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut readings = VecDeque::new();
    loop {
        ticks.tick().await;
        match meter.read() {
            Ok(reading) => {
                if let Some(cpu) =
                    readings.back().and_then(|oldest| reading.utilization_since(oldest))
                {
                    publish.send_modify(|latest| *latest = Ok(cpu));
                }
                readings.push_front(reading);
                readings.truncate(STEPS);
            }
            Err(error) => {
                readings.clear();
                if publish.send_replace(Err(format!("{error:#}"))).is_ok() {
                    tracing::warn!("{error:#}");
                }
            }
        }
    }
}
