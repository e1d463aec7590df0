//! The read timeout of a request to an HTTP/2 backend, or of an upload that has been answered.
//!
//! Pingora's own runs on while the client is sending, stops with the answer, and retires the whole
//! HTTP/2 connection for one slow call. This one begins anew with progress either way. It ends the
//! attempt by failing a read of the client, which Pingora polls whenever it waits.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use evenkeel_policy::Failure;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::timer::Timer;

#[derive(Default)]
pub struct StreamTimeout(Mutex<Option<Box<State>>>);

struct State {
    limit: Duration,
    /// Set by the first wait after progress, so that the time of a slow write does not count.
    deadline: Option<Instant>,
    timer: Timer,
    /// After a write to the backend has failed, Pingora polls the client no more.
    last_resort: Option<Duration>,
    last_progress: Instant,
    last_resort_timer: Timer,
}

impl StreamTimeout {
    /// `write_timeouts` is given if the request still has a body to send.
    pub fn watch(&self, limit: Duration, write_timeouts: Option<Duration>) {
        *self.0.lock() = Some(Box::new(State {
            limit,
            deadline: None,
            timer: Timer::default(),
            last_resort: write_timeouts.map(|writing| limit + writing),
            last_progress: Instant::now(),
            last_resort_timer: Timer::default(),
        }));
    }

    pub fn stop(&self) {
        *self.0.lock() = None;
    }

    pub fn progress(&self) {
        if let Some(state) = &mut *self.0.lock() {
            (state.deadline, state.last_progress) = (None, Instant::now());
        }
    }

    /// For a read of the client that has to wait.
    pub fn poll_timeout(&self, cx: &mut Context<'_>) -> Poll<Failure> {
        let Some(state) = &mut *self.0.lock() else { return Poll::Pending };
        let deadline = *state.deadline.get_or_insert(Instant::now() + state.limit);
        ready!(state.timer.poll_until(cx, deadline));
        Poll::Ready(Failure::READ_TIMEOUT)
    }

    /// Is ready once nothing but cancelling the request will end it.
    pub fn poll_stuck(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(state) = &mut *self.0.lock() else { return Poll::Pending };
        let Some(last_resort) = state.last_resort else { return Poll::Pending };
        state.last_resort_timer.poll_until(cx, state.last_progress + last_resort)
    }

    pub fn is_stuck(&self) -> bool {
        let Some(state) = &*self.0.lock() else { return false };
        state.last_resort.is_some_and(|limit| state.last_progress.elapsed() >= limit)
    }
}
