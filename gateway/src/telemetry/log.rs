//! The log, on standard error.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

use crate::config::Address;

/// Lines that may wait for a stuck standard error; past that they are dropped.
const BACKLOG: usize = 16_384;
const FAILURE_LINES_A_SECOND: u32 = 20;

/// Logs from a thread of its own, so that no request waits for a pipe. Dropping the guard flushes.
///
/// `EVENKEEL_LOG` replaces the filter. Libraries are off by default: Pingora logs each broken client
/// connection as an error, and may quote what the client sent.
pub fn init_log(level: &str) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(std::io::stderr());
    let filter = EnvFilter::try_from_env("EVENKEEL_LOG")
        .unwrap_or_else(|_| EnvFilter::new(format!("off,evenkeel={level}")));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(writer)
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    guard
}

/// Whether one more failure may be logged: an outage must not become a flood of lines.
fn is_within_limit() -> bool {
    /// The start of the current second, and the failures in it.
    static WINDOW: Mutex<Option<(Instant, u32)>> = Mutex::new(None);
    let mut window = WINDOW.lock();
    let ended = window.take_if(|(start, _)| start.elapsed() >= Duration::from_secs(1));
    if let Some(skipped @ 1..) =
        ended.map(|(_, count)| count.saturating_sub(FAILURE_LINES_A_SECOND))
    {
        tracing::warn!("{skipped} earlier failures were not logged");
    }
    let (_, failures) = window.get_or_insert_with(|| (Instant::now(), 0));
    *failures += 1;
    *failures <= FAILURE_LINES_A_SECOND
}

pub fn request_failed(pool: &str, backend: Option<Address>, cause: &str) {
    match backend {
        _ if !is_within_limit() => {}
        Some(backend) => tracing::warn!(pool, %backend, "attempt failed: {cause}"),
        None => tracing::warn!(pool, "request failed: {cause}"),
    }
}

pub fn connection_refused(peer: std::net::IpAddr, why: &str) {
    if is_within_limit() {
        tracing::warn!(%peer, "connection refused: {why}");
    }
}

pub fn accept_failed(error: &std::io::Error) {
    if is_within_limit() {
        tracing::error!("cannot accept a connection: {error}");
    }
}
