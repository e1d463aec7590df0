//! The rate limit on log lines about failures.

use std::time::{Duration, Instant};

use evenkeel_config::Address;
use parking_lot::Mutex;

const FAILURE_LINES_A_SECOND: u32 = 20;

/// Whether one more failure may be logged: an outage must not become a flood of lines.
pub fn may_log_failure() -> bool {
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

pub(crate) fn request_failed(pool: &str, backend: Option<Address>, cause: &str) {
    match backend {
        _ if !may_log_failure() => {}
        Some(backend) => tracing::warn!(pool, %backend, "attempt failed: {cause}"),
        None => tracing::warn!(pool, "request failed: {cause}"),
    }
}

pub(crate) fn file_failed(error: &std::io::Error) {
    if may_log_failure() {
        tracing::warn!("a file cannot be served: {error}");
    }
}
