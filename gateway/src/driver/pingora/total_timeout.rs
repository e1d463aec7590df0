//! `timeouts.total`. Pingora has no deadline for a request, so this fails a read of the client, which
//! Pingora polls whenever it waits for a backend.

use std::task::{Context, Poll};
use std::time::Duration;

use evenkeel_policy::Failure;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::timer::Timer;

/// While Pingora waits to write, it reads nothing. So after this, the request is cancelled.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct TotalTimeout(Mutex<Option<(Instant, [Timer; 2])>>);

impl TotalTimeout {
    pub fn set(&self, deadline: Option<Instant>) {
        *self.0.lock() = deadline.map(|deadline| (deadline, Default::default()));
    }

    pub fn poll_timeout(&self, cx: &mut Context<'_>) -> Poll<Failure> {
        let Some((deadline, [timer, _])) = &mut *self.0.lock() else { return Poll::Pending };
        timer.poll_until(cx, *deadline).map(|()| Failure::TOTAL_TIMEOUT)
    }

    pub fn poll_last_resort(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some((deadline, [_, timer])) = &mut *self.0.lock() else { return Poll::Pending };
        timer.poll_until(cx, *deadline + GRACE)
    }
}
