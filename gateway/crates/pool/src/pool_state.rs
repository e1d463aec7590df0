//! What a pool has learned, for the process that takes over in an upgrade.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::Address;
use lb_algos::Adaptive;
use lb_algos::adaptive::{SavedBaseline, SavedHistory};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::health::ejection;
use crate::members::backend::{Backend, Health, NEVER_HEALTHY};
use crate::members::handover::Leaving;
use crate::members::member::Member;
use crate::members::passive_health::Fault;
use crate::{ListedBackend, Pool, Snapshot, SourceState};

/// The next release must read this: add fields only, with defaults.
#[derive(Serialize, Deserialize)]
pub struct PoolState {
    /// The label and the last good answer of each source that has answered.
    lists: Vec<(String, Vec<ListedBackend>)>,
    backends: Vec<BackendState>,
    #[serde(default)]
    handover: Vec<LeavingState>,
    /// What `adaptive` has learned of the pool as a whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    baseline: Option<SavedBaseline>,
}

#[derive(Serialize, Deserialize)]
struct LeavingState {
    source: String,
    listed: ListedBackend,
    time_left: Duration,
    former_total_weight: f64,
}

#[derive(Serialize, Deserialize)]
struct BackendState {
    address: Address,
    health: Health,
    ejected: Option<(Fault, Duration)>,
    cpu_factor: f64,
    penalty: f64,
    /// It is new, and has yet to pass a check.
    #[serde(default)]
    is_new: bool,
    #[serde(default)]
    ramp_age: Option<Duration>,
    /// What `adaptive` has learned of the backend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    history: Option<SavedHistory>,
}

impl PoolState {
    pub fn of(pool: &Pool) -> Self {
        let (snapshot, now) = (pool.snapshot.load_full(), Instant::now());
        let baseline = adaptive_selectors(&snapshot).next().map(|own| own.baseline().save());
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
                ramp_age: backend.ramp_age(now),
                is_new: backend.conditions() & NEVER_HEALTHY != 0,
                history: baseline.as_ref().and(backend.history.get()).map(|history| history.save()),
            });
        let list = |source: &Arc<SourceState>| (source.label.clone(), source.backends().to_vec());
        let handover = snapshot.leaving.iter().map(|leaving| LeavingState {
            source: leaving.source.label.clone(),
            listed: (leaving.member.backend.address, leaving.member.params),
            time_left: leaving.until - now,
            former_total_weight: leaving.former_total_weight,
        });
        Self {
            lists: pool.sources().iter().filter(|source| source.has_answered()).map(list).collect(),
            backends: backends.collect(),
            handover: handover.collect(),
            baseline,
        }
    }

    pub fn has_backends(&self) -> bool {
        !self.backends.is_empty()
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
        for BackendState {
            address,
            health,
            ejected,
            cpu_factor,
            penalty,
            is_new,
            ramp_age,
            history,
        } in self.backends
        {
            let Some(member) = snapshot.member(address) else { continue };
            member.backend.set_condition(NEVER_HEALTHY, is_new);
            // A failure that either process has seen stands.
            member.backend.update_health(|own| match (own, health) {
                (Health::Unhealthy { .. }, _) | (_, Health::Unprobed) => own.clone(),
                (_, inherited) => inherited,
            });
            member.backend.signals.restore(cpu_factor, penalty);
            if let Some(history) = history {
                member.backend.history.get_or_init(Arc::default).restore(&history);
            }
            ramp_age.into_iter().for_each(|age| member.backend.start_ramp(age, Instant::now()));
            if let Some((cause, length)) = ejected {
                ejection::resume(&member.backend, cause, length);
            }
        }
        let handover = self.handover.into_iter().filter_map(|state| state.resume(pool)).collect();
        pool.inputs.lock().inherited_handover = handover;
        pool.settled().await;
        if let Some(baseline) = self.baseline {
            for selector in adaptive_selectors(&pool.snapshot.load()) {
                selector.baseline().restore(&baseline);
                // The first request must not wait for a tick to put the histories in force.
                selector.update(Duration::ZERO, &mut rand::rng());
            }
        }
        // All that it has noted so far happened earlier, in the other process.
        pool.journal.clear();
    }
}

/// The selectors of a pool whose algorithm is `adaptive`. They share one baseline.
fn adaptive_selectors(snapshot: &Snapshot) -> impl Iterator<Item = &Adaptive> {
    snapshot.tiers.iter().filter_map(|(_, selection)| selection.adaptive())
}

impl LeavingState {
    fn resume(self, pool: &Pool) -> Option<Leaving> {
        let ((address, params), now) = (self.listed, Instant::now());
        let backend = Arc::new(Backend::new(address, now));
        let overridden = pool.overrides().remove(&address).unwrap_or_default();
        Some(Leaving {
            member: Member { backend, params, overridden, handover: None },
            source: pool.sources().into_iter().find(|source| source.label == self.source)?,
            until: now + self.time_left,
            former_total_weight: self.former_total_weight,
        })
    }
}
