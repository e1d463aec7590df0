//! The client of `server.store`, the Redis or Valkey server that holds the counts of shared rate limits.
//!
//! A gateway has one connection, which a thread of its own drives, so that neither requests nor control tasks hold
//! it up. Request threads queue their questions, and `link` sends all that are waiting as one call of the script in
//! `script`. `budget` bounds the questions, and `status` says whether the store is usable. The policy decides when
//! to ask, and what an answer means.

mod budget;
mod connection;
mod link;
mod script;
mod status;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use evenkeel_config::StoreConfig;
use evenkeel_policy::{StoreAnswer, StoreCharge};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use self::budget::Budget;
use self::link::Link;
use self::script::Question;
pub use self::status::{Fallback, StoreStatus};

const THREAD_NAME: &str = "store";
const MAX_QUEUED_QUESTIONS: usize = 4_096;
/// How long a start or a reload waits for the first connection.
const FIRST_CONNECTION_WAIT: Duration = Duration::from_millis(500);

/// A handle on the store. Dropping it closes the connection and ends the thread.
pub struct Store {
    pub config: StoreConfig,
    pub status: Arc<StoreStatus>,
    questions: mpsc::Sender<Question>,
    budget: Budget,
    _running: oneshot::Sender<()>,
}

impl Store {
    /// Starts the thread, and waits briefly for its first connection, so that a new gateway's first requests are
    /// counted in the store. A store that is down is no error.
    pub async fn start(config: &StoreConfig) -> anyhow::Result<Self> {
        let status = Arc::new(StoreStatus::new(config.url.to_string()));
        let (questions, queue) = mpsc::channel(MAX_QUEUED_QUESTIONS);
        let link = Link::new(config.clone(), queue, status.clone());
        let running = start_thread(link).context("cannot start the thread for server.store")?;
        let _ = timeout(FIRST_CONNECTION_WAIT, status.first_report()).await;
        let budget = Budget::new(Instant::now());
        Ok(Self { config: config.clone(), status, questions, budget, _running: running })
    }

    /// Charges a request to all of `charges` or to none, within the configured timeout. `None` means that the
    /// gateway must decide alone.
    pub async fn charge(&self, charges: Vec<StoreCharge>) -> Option<Vec<StoreAnswer>> {
        self.ask(charges).await.inspect_err(|&cause| self.status.count_fallback(cause)).ok()
    }

    /// Returns a charge to the store, without waiting.
    pub fn refund(&self, charge: StoreCharge) {
        if self.status.is_usable() {
            let _ = self.questions.try_send(Question::Refund(charge));
        }
    }

    async fn ask(&self, charges: Vec<StoreCharge>) -> Result<Vec<StoreAnswer>, Fallback> {
        if !self.status.is_usable() {
            return Err(Fallback::Failing);
        }
        let is_new = charges.iter().all(|charge| charge.is_new_key);
        if !self.budget.spend(charges.len() as u32, is_new, Instant::now()) {
            return Err(Fallback::Overload);
        }
        let (reply, answers) = oneshot::channel();
        self.questions
            .try_send(Question::Charge(charges, reply))
            .map_err(|_| Fallback::Overload)?;
        let answered = timeout(self.config.timeout, answers).await;
        answered.map_err(|_| Fallback::Timeout)?.map_err(|_| Fallback::Failing)
    }
}

/// Runs `link` on a new thread, until the returned sender is dropped.
fn start_thread(link: Link) -> std::io::Result<oneshot::Sender<()>> {
    let (running, stop) = oneshot::channel();
    let (built, has_runtime) = std::sync::mpsc::channel();
    // The runtime is built on its thread, since dropping one within another runtime would panic.
    std::thread::Builder::new().name(THREAD_NAME.into()).spawn(move || {
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                drop(built);
                runtime.spawn(link.run());
                let _ = runtime.block_on(stop);
                runtime.shutdown_background();
            }
            Err(error) => _ = built.send(error),
        }
    })?;
    has_runtime.recv().map_or(Ok(running), Err)
}
