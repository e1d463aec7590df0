//! Tells the log, the journal and the metrics of supplied configurations. They may come by the thousand,
//! so the changes of a few seconds share one line.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_pool::Change;
use tokio::time::Instant;

use crate::shared_state::SharedState;

/// The least time between two lines.
const LINE_EVERY: Duration = Duration::from_secs(10);

pub struct ChangeLog {
    shared: Arc<SharedState>,
    /// How many configurations have been put in force since the last line.
    unwritten: u64,
    next_line: Instant,
}

impl ChangeLog {
    pub fn new(shared: Arc<SharedState>) -> Self {
        Self { shared, unwritten: 0, next_line: Instant::now() }
    }

    pub fn applied(&mut self) {
        self.shared.metrics.record_reload(true);
        *self.shared.reload_refusal.lock() = None;
        self.unwritten += 1;
        if Instant::now() >= self.next_line {
            self.write();
        }
    }

    /// Logs a failure, unless it repeats the last one.
    pub fn failed(&self, error: &anyhow::Error) {
        self.shared.metrics.record_reload(false);
        let reason = format!("{error:#}");
        if self.shared.reload_refusal.lock().replace(reason.clone()).as_ref() != Some(&reason) {
            tracing::error!("cannot apply the configuration, and will try again: {reason}");
            self.shared.journal.note(Change::ReloadRefused, &reason, Instant::now());
        }
    }

    /// When to call [`write`](Self::write), if any change has no line yet.
    pub fn due(&self) -> Option<Instant> {
        (self.unwritten > 0).then_some(self.next_line)
    }

    pub fn write(&mut self) {
        let (generation, now) = (self.shared.generation(), Instant::now());
        let config = &generation.config;
        let summary = format!(
            "changes: {}; in force are listeners: {}, routes: {}, pools: {}",
            std::mem::take(&mut self.unwritten),
            config.listeners.len(),
            config.routes.len(),
            config.pools.len()
        );
        tracing::info!(hash = generation.config_hash(), "configuration applied; {summary}");
        self.shared.journal.note(Change::Reloaded, &summary, now);
        self.next_line = now + LINE_EVERY;
    }
}
