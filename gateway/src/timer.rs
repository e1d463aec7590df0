use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::time::{Instant, Sleep, sleep_until};

const MAX_SPARES: usize = 1_024;

thread_local! {
    static SPARES: RefCell<Vec<Timer>> = const { RefCell::new(Vec::new()) };
}

/// One timer for all of a connection's waits. It is moved only when it would ring too late or has
/// rung too early, so most waits never touch the runtime's timer wheel.
#[derive(Default)]
pub struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    /// Takes one of the thread's spare timers. An HTTP/2 stream or a subrequest is too short-lived to gain from
    /// a timer of its own.
    pub fn spare() -> Self {
        SPARES.with_borrow_mut(Vec::pop).unwrap_or_default()
    }

    pub fn keep_as_spare(self) {
        SPARES.with_borrow_mut(|spares| spares.extend((spares.len() < MAX_SPARES).then_some(self)));
    }

    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if sleep.deadline() <= deadline {
            ready!(sleep.as_mut().poll(cx));
        }
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.as_mut().poll(cx)
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_rings_at_the_latest_deadline_given_whether_that_is_earlier_or_later() {
        for (first, second) in [(60, 1), (1, 60), (5, 5)] {
            let (mut timer, start) = (Timer::default(), Instant::now());
            let at = |seconds| start + Duration::from_secs(seconds);
            assert!(poll_fn(|cx| timer.poll_until(cx, at(first))).now_or_never().is_none());
            poll_fn(|cx| timer.poll_until(cx, at(second))).await;
            assert_eq!(start.elapsed().as_secs(), second);
        }
    }
}
