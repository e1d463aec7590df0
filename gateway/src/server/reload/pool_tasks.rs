//! The tasks that keep one pool current.

use std::sync::Arc;

use evenkeel_config::PoolConfig;
use evenkeel_pool::{Overrides, Pool};
use tokio_util::task::AbortOnDropHandle;

use crate::{feedback, health};

/// A task that runs until the last configuration that has it is dropped.
type Task = Arc<AbortOnDropHandle<()>>;

/// A pool's tasks. An optional one starts with the first settings that need it, and from then on follows
/// the pool's settings by itself. Most of a large gateway's pools never need them.
#[derive(Clone)]
pub struct PoolTasks {
    _reconciler: Task,
    _feedback: Task,
    health_checks: Option<Task>,
    load_polls: Option<Task>,
    load_queries: Option<Task>,
}

impl PoolTasks {
    /// Starts an empty pool, with the tasks that every pool has.
    pub fn start(name: &str, overrides: Arc<Overrides>) -> (Arc<Pool>, Self) {
        let (pool, reconciler) = Pool::start(name, overrides);
        let tasks = Self {
            _reconciler: Arc::new(reconciler),
            _feedback: spawn(feedback::run(pool.clone())),
            health_checks: None,
            load_polls: None,
            load_queries: None,
        };
        (pool, tasks)
    }

    /// Starts the tasks that `config` needs and the pool lacks. They wait until `config` is in force.
    pub fn start_missing(&mut self, pool: &Arc<Pool>, config: &PoolConfig) {
        if config.health_check.is_some() {
            self.health_checks.get_or_insert_with(|| spawn(health::run(pool.clone())));
        }
        if config.ralb.poll.is_some() {
            self.load_polls.get_or_insert_with(|| spawn(feedback::poll::run(pool.clone())));
        }
        if config.ralb.prometheus.is_some() {
            self.load_queries.get_or_insert_with(|| spawn(feedback::prometheus::run(pool.clone())));
        }
    }
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Task {
    Arc::new(AbortOnDropHandle::new(tokio::spawn(task)))
}
