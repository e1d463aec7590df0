//! The task that keeps a connection to the store, sends it the queued questions, and judges whether it is usable.
//!
//! One batch is under way at a time. So the busier the gateway or the store is, the more questions share a command.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use evenkeel_config::StoreConfig;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::script::{self, Question};
use super::status::StoreStatus;

/// A batch is closed once it has this many keys, since the store serves nobody else while a script runs.
const FULL_BATCH_KEYS: usize = 128;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A store is taken to hang if an answer is overdue by this much.
const HANG_AFTER: Duration = Duration::from_millis(250);
/// A store is slow after this many late answers in a row, and usable again after as many timely ones.
const STREAK: u32 = 5;
const PROBE_WHEN_IDLE: Duration = Duration::from_secs(1);
const PROBE_WHEN_SLOW: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

pub struct Link {
    config: StoreConfig,
    queue: mpsc::Receiver<Question>,
    status: Arc<StoreStatus>,
    retry_after: Duration,
}

impl Link {
    pub fn new(
        config: StoreConfig,
        queue: mpsc::Receiver<Question>,
        status: Arc<StoreStatus>,
    ) -> Self {
        Self { config, queue, status, retry_after: FIRST_RETRY }
    }

    /// Connects, and connects again after each failure. This task never ends.
    pub async fn run(mut self) {
        loop {
            let Err(error) = self.connect_and_serve().await;
            self.status.report_failure(&format!("{error:#}"));
            // Dropping a question tells its request not to wait.
            while self.queue.try_recv().is_ok() {}
            // The jitter keeps a fleet from connecting all at once.
            sleep(self.retry_after.mul_f64(rand::random_range(0.5..1.0))).await;
            self.retry_after = LONGEST_RETRY.min(2 * self.retry_after);
        }
    }

    async fn connect_and_serve(&mut self) -> anyhow::Result<Infallible> {
        let opened = timeout(CONNECT_TIMEOUT, Connection::open(&self.config)).await;
        let mut connection =
            opened.map_err(|_| anyhow!("no connection within {CONNECT_TIMEOUT:?}"))??;
        self.exchange(&mut connection, vec![Question::Probe]).await?;
        self.status.report_usable();
        // The answers in a row that speak against the present status.
        let mut streak = 0;
        loop {
            let batch = self.next_batch().await;
            let is_timely = self.exchange(&mut connection, batch).await? <= self.config.timeout;
            self.retry_after = FIRST_RETRY;
            streak = if is_timely == self.status.is_usable() { 0 } else { streak + 1 };
            if streak == STREAK {
                streak = 0;
                if is_timely {
                    self.status.report_usable();
                } else {
                    let limit = self.config.timeout;
                    self.status.report_failure(&format!("its answers take more than {limit:?}"));
                }
            }
        }
    }

    /// Waits for a question, and takes those behind it too. If none comes, the batch is a probe.
    async fn next_batch(&mut self) -> Vec<Question> {
        let patience = if self.status.is_usable() { PROBE_WHEN_IDLE } else { PROBE_WHEN_SLOW };
        let first = timeout(patience, self.queue.recv()).await.ok().flatten();
        let mut batch = vec![first.unwrap_or(Question::Probe)];
        let mut keys = batch[0].keys();
        while keys < FULL_BATCH_KEYS
            && let Ok(question) = self.queue.try_recv()
        {
            keys += question.keys();
            batch.push(question);
        }
        batch
    }

    /// Has the batch answered, and returns how long that took.
    async fn exchange(
        &self,
        connection: &mut Connection,
        batch: Vec<Question>,
    ) -> anyhow::Result<Duration> {
        let (start, limit) = (Instant::now(), self.config.timeout + HANG_AFTER);
        self.status.count_command();
        let answered = timeout(limit, script::ask(connection, batch)).await;
        answered.map_err(|_| anyhow!("no answer within {limit:?}"))??;
        Ok(start.elapsed())
    }
}
