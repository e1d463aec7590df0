//! The one place where `timeouts.total` is enforced.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use evenkeel_policy::Failure;
use tokio::time::{Instant, sleep_until};

/// Runs `work`, and fails once `deadline` has passed. The work is borrowed and the timer is boxed, so that a
/// request with no deadline carries neither a timer nor a second copy of the work's state.
pub(super) fn within_total_timeout<T>(
    deadline: Option<Instant>,
    mut work: Pin<&mut impl Future<Output = Result<T, Failure>>>,
) -> impl Future<Output = Result<T, Failure>> {
    let mut timer = deadline.map(|deadline| Box::pin(sleep_until(deadline)));
    poll_fn(move |cx| match timer.as_mut().map(|timer| timer.as_mut().poll(cx)) {
        Some(Poll::Ready(())) => Poll::Ready(Err(Failure::TOTAL_TIMEOUT)),
        _ => work.as_mut().poll(cx),
    })
}
