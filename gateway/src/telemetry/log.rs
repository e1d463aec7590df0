//! The log, on standard error.

use std::io::{IsTerminal, Write};

use evenkeel_policy::may_log_failure;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::EnvFilter;

use super::line_file::LineFile;

/// Lines that may wait for a stuck standard error; past that they are dropped.
const BACKLOG: usize = 16_384;

/// Logs from a thread of its own, so that no request waits for a pipe. Dropping the guard flushes.
///
/// `EVENKEEL_LOG` replaces the filter. Libraries are off by default: Pingora logs each broken client
/// connection as an error, and may quote what the client sent.
pub fn init_log(level: &str) -> WorkerGuard {
    let stderr: Box<dyn Write + Send> = match LineFile::of_stream(std::io::stderr()) {
        Ok(file) => Box::new(file),
        Err(_) => Box::new(std::io::stderr()),
    };
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(BACKLOG).finish(stderr);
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

pub fn connection_refused(peer: std::net::IpAddr, why: &str) {
    if may_log_failure() {
        tracing::warn!(%peer, "connection refused: {why}");
    }
}

pub fn at_max_connections() {
    if may_log_failure() {
        tracing::warn!("at max_connections: new clients wait");
    }
}

pub fn accept_failed(error: &std::io::Error) {
    if may_log_failure() {
        tracing::error!("cannot accept a connection: {error}");
    }
}
