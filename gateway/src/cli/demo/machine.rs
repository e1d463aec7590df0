//! A backend whose CPU is modelled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use evenkeel_policy::load_report::ORCA;
use parking_lot::Mutex;
use tokio::net::TcpListener;

/// Answers every request, and reports the last second's requests over `capacity` as its CPU use.
pub async fn serve(socket: TcpListener, capacity: f64, disk_wait: Option<Duration>) {
    let last_second = Arc::new(Mutex::new(VecDeque::new()));
    let answer = move || async move {
        if let Some(wait) = disk_wait {
            tokio::time::sleep(wait).await;
        }
        let mut arrivals = last_second.lock();
        let now = Instant::now();
        arrivals.push_back(now);
        while arrivals.pop_front_if(|arrival| now - *arrival > Duration::from_secs(1)).is_some() {}
        let cpu = (arrivals.len() as f64 / capacity).min(1.0);
        let report = [(ORCA, format!("TEXT cpu_utilization={cpu:.3}"))];
        (report, format!("hello from the backend that can take {capacity} requests a second\n"))
    };
    let routes = Router::new().route("/healthz", get("ok\n")).fallback(answer);
    let _ = axum::serve(socket, routes).await;
}
