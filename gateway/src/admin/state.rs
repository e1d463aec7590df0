use std::sync::{Arc, OnceLock};

use evenkeel_config::Algorithm;
use tokio::sync::{mpsc, oneshot};

use crate::shared_state::SharedState;

/// Asks for a reload, and carries its result back.
pub type ReloadRequest = oneshot::Sender<Result<(), String>>;

/// Writes an algorithm into the configuration file. Only the demo, whose file is its own, has one.
pub type AlgorithmWriter = Box<dyn Fn(Algorithm) -> std::io::Result<()> + Send + Sync>;

/// What the admin routes work with.
pub struct Admin {
    pub shared: Arc<SharedState>,
    pub reloads: mpsc::Sender<ReloadRequest>,
    pub algorithm_writer: OnceLock<AlgorithmWriter>,
}

impl Admin {
    pub fn new(shared: Arc<SharedState>, reloads: mpsc::Sender<ReloadRequest>) -> Self {
        Self { shared, reloads, algorithm_writer: OnceLock::new() }
    }
}
