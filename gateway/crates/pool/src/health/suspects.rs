use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::members::backend::Backend;

/// Backends that have just begun to fail requests, for the pool's health checker.
#[derive(Default)]
pub struct Suspects {
    backends: Mutex<Vec<Arc<Backend>>>,
    added: Notify,
}

impl Suspects {
    pub(crate) fn add(&self, backend: &Arc<Backend>) {
        self.backends.lock().push(backend.clone());
        self.added.notify_one();
    }

    /// For one caller only.
    pub async fn added(&self) {
        self.added.notified().await;
    }

    pub fn take(&self) -> Vec<Arc<Backend>> {
        std::mem::take(&mut self.backends.lock())
    }
}
