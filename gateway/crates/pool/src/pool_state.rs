//! What a pool has learned, for the process that takes over in an upgrade.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::Address;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::backend::Health;
use crate::passive_health::Fault;
use crate::{ListedBackend, Pool, SourceState, ejection};

/// The next release must read this: add fields only, with defaults.
#[derive(Serialize, Deserialize)]
pub struct PoolState {
    /// Each source's label and last good answer.
    lists: Vec<(String, Vec<ListedBackend>)>,
    backends: Vec<BackendState>,
}

#[derive(Serialize, Deserialize)]
struct BackendState {
    address: Address,
    health: Health,
    ejected: Option<(Fault, Duration)>,
    cpu_factor: f64,
    penalty: f64,
}

impl PoolState {
    pub fn of(pool: &Pool) -> Self {
        let (snapshot, now) = (pool.snapshot.load_full(), Instant::now());
        let backends =
            snapshot.members.iter().map(|member| &member.backend).map(|backend| BackendState {
                address: backend.address,
                health: if snapshot.config.health_check.is_some() {
                    backend.health()
                } else {
                    Health::Unprobed
                },
                ejected: ejection::due_back(backend)
                    .and(backend.passive.last_ejection())
                    .map(|e| (e.cause, e.until - now)),
                cpu_factor: backend.signals.cpu_factor(),
                penalty: backend.signals.penalty(),
            });
        let list = |source: &Arc<SourceState>| (source.label.clone(), source.backends().to_vec());
        Self { lists: pool.sources().iter().map(list).collect(), backends: backends.collect() }
    }

    /// A source keeps the old answer until it has one of its own, so an upgrade works while a
    /// registry is down.
    pub async fn restore(mut self, pool: &Pool) {
        for source in pool.sources() {
            if let Some(at) = self.lists.iter().position(|(label, _)| *label == source.label) {
                source.seed(self.lists.remove(at).1.into());
            }
        }
        pool.settled().await;
        let snapshot = pool.snapshot.load_full();
        for BackendState { address, health, ejected, cpu_factor, penalty } in self.backends {
            let Some(member) = snapshot.member(address) else { continue };
            // A failure that either process has seen stands.
            member.backend.update_health(|own| match (own, health) {
                (Health::Unhealthy { .. }, _) | (_, Health::Unprobed) => own.clone(),
                (_, inherited) => inherited,
            });
            member.backend.signals.restore(cpu_factor, penalty);
            if let Some((cause, length)) = ejected {
                ejection::resume(&member.backend, cause, length);
            }
        }
        pool.settled().await;
    }
}
