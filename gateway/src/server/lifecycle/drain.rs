//! The waits between closing the listeners and exiting.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::shared_state::SharedState;

/// How long the access log and traces get to write what is left.
const LOG_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns once every client has gone, or `drain_timeout` has passed.
pub async fn wait_for_clients(shared: &SharedState) {
    let in_flight = || shared.counters.in_flight();
    let connections = || shared.metrics.connections.get();
    tracing::info!(in_flight = in_flight(), connections = connections(), "draining");
    let drain_timeout = shared.generation().config.server.drain_timeout;
    let is_drained = || connections() == 0 && in_flight() == 0;
    match timeout(drain_timeout, until(is_drained)).await {
        Ok(()) => tracing::info!("drained"),
        Err(_) => tracing::warn!(
            in_flight = in_flight(),
            connections = connections(),
            "drain_timeout has passed"
        ),
    }
}

pub async fn flush_logs(shared: &SharedState) {
    let is_written = || {
        // A TCP connection gets its line as it closes.
        shared.metrics.connections.get() == 0
            && shared.counters.in_flight() == 0
            && shared.metrics.queued_spans.get() == 0
            && shared.generation().access_log.iter().all(|log| log.is_written())
    };
    let _ = timeout(LOG_FLUSH_TIMEOUT, until(is_written)).await;
}

/// Polls until `holds` is true. A pause comes before the first poll too, so that the accept loops
/// can take their last connections.
async fn until(holds: impl Fn() -> bool) {
    loop {
        sleep(Duration::from_millis(10)).await;
        if holds() {
            return;
        }
    }
}
