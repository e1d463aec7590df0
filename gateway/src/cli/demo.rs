mod file;
mod machine;
mod release;

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use evenkeel_config::{Algorithm, parse_duration};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::table;
use crate::admin::route_views::RouteView;
use crate::admin::views::PoolView;
use crate::config_source::ConfigSource;
use crate::server::Server;
use crate::telemetry::init_log;
use crate::upstream::http_client;

/// The requests a second at which each machine's CPU would be full. The last has a slow disk.
const CAPACITIES: [f64; 6] = [150.0, 200.0, 250.0, 300.0, 350.0, 250.0];
const DISK_WAIT: Duration = Duration::from_millis(80);
/// Enough that one is seldom still waiting for the slow disk when its next request is due.
const CLIENTS: u32 = 50;
const REQUESTS_A_SECOND: u32 = 500;

/// Run a gateway, unequal backends, a bad release and traffic on loopback, and watch them
///
/// The requests are real. The backends' CPU is modelled from the requests that they get.
#[derive(clap::Args)]
pub struct Demo {
    /// The balancing algorithm
    #[arg(long, default_value = "ralb", ignore_case = true)]
    algorithm: Algorithm,
    /// Stop after this long, as in 30s; by default, at Ctrl-C
    #[arg(long, value_name = "TIME", value_parser = seconds_or_duration)]
    duration: Option<Duration>,
}

fn seconds_or_duration(text: &str) -> Result<Duration, String> {
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
    parse_duration(&format!("{text}{unit}"))
}

impl Demo {
    pub async fn execute(self) -> anyhow::Result<()> {
        let _flush = init_log("warn");
        let mut tasks = JoinSet::new();
        let mut sockets = Vec::new();
        for _ in CAPACITIES {
            let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
            sockets.push((socket.local_addr()?, socket));
        }
        // The table is in address order; let it run from the slowest to the fastest.
        sockets.sort_by_key(|&(address, _)| address);
        let backends: Vec<_> = sockets.iter().map(|(address, _)| address.to_string()).collect();
        for (((_, socket), capacity), number) in sockets.into_iter().zip(CAPACITIES).zip(1..) {
            tasks.spawn(machine::serve(
                socket,
                capacity,
                (number == CAPACITIES.len()).then_some(DISK_WAIT),
            ));
        }

        let release = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let release_address = release.local_addr()?;
        tasks.spawn(release::serve(release));

        let directory = tempfile::Builder::new().prefix("evenkeel-demo-").tempdir()?;
        let path = directory.path().join("evenkeel.yaml");
        file::create(&path, self.algorithm, &backends, release_address)?;
        let server =
            Server::start(ConfigSource { path: path.clone(), expand_env: false }, false).await?;
        let proxy = server.listeners[0];
        let guide =
            guide(proxy, server.admin_address.context("the demo has no admin listener")?, &path);
        (server.admin.algorithm_writer)
            .get_or_init(|| Box::new(move |algorithm| file::set_algorithm(&path, algorithm)));
        let url: reqwest::Url = format!("http://{proxy}/").parse()?;
        for client in 0..CLIENTS {
            let start = Instant::now() + Duration::from_secs(1) * client / REQUESTS_A_SECOND;
            tasks.spawn(send_traffic(http_client(&url)?, url.clone(), start));
        }

        let shared = server.admin.shared.clone();
        let show = async {
            write!(std::io::stdout(), "{guide}")?;
            let start = Instant::now();
            let mut ticks = interval_at(start + Duration::from_secs(1), Duration::from_secs(1));
            loop {
                let end = self.duration.map(|duration| start + duration);
                let is_last = tokio::select! {
                    biased;
                    () = tokio::time::sleep_until(end.unwrap_or(start)), if end.is_some() => true,
                    _ = ticks.tick() => false,
                };
                let mut screen = Vec::new();
                if let clear @ [_, ..] = table::fresh_screen().as_bytes() {
                    screen.extend([clear, guide.as_bytes()].concat());
                }
                let generation = shared.generation().clone();
                for route in RouteView::all(&generation) {
                    table::write_split(&mut screen, &route)?;
                }
                // The release's one backend is its row in the split.
                for pool in generation.pools.values().filter(|pool| pool.name != "release") {
                    table::write_pool(&mut screen, &PoolView::of(pool))?;
                }
                std::io::stdout().write_all(&screen)?;
                if is_last {
                    return Ok(());
                }
            }
        };
        tokio::select! {
            shown = show => shown,
            () = server.run() => Ok(()),
        }
    }
}

fn guide(proxy: SocketAddr, admin: SocketAddr, file: &Path) -> String {
    let [slowest, .., fastest, _] = CAPACITIES;
    format!(
        "Evenkeel demo: {REQUESTS_A_SECOND} requests a second to backends that can take {slowest} to {fastest} each.\n\
         The requests are real. CPU is modelled: a backend reports its requests a second over its capacity.\n\n\
         Open the status page, swap the algorithm between round_robin and ralb, and watch the CPU lines.\n\
         The last backend waits {DISK_WAIT:?} for its disk: choose adaptive, and watch the p99 fall.\n\
         A new release has 5% of the requests. After {:?} it begins to fail a third of them, and is rolled back.\n\n\
         page     http://{admin}/#pool=demo\n\
         gateway  http://{proxy}/\n\
         metrics  http://{admin}/metrics\n\
         pools    http://{admin}/api/v1/pools\n\
         file     edit {}, then: curl -X POST http://{admin}/api/v1/reload\n\
         release  to try it again: evenkeel split shop --reset --admin {admin}\n\n",
        release::GOOD_FOR,
        file.display(),
    )
}

async fn send_traffic(client: &reqwest::Client, mut url: reqwest::Url, start: Instant) {
    let mut ticks = interval_at(start, Duration::from_secs(1) * CLIENTS / REQUESTS_A_SECOND);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        // Paths differ, so that `hash` has keys. The gateway logs and counts failures itself.
        url.set_path(&rand::random::<u32>().to_string());
        if let Ok(response) = client.get(url.clone()).send().await {
            let _ = response.bytes().await;
        }
    }
}
