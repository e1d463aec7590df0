//! Who is in a pool: the sources' lists and the operator's overrides, joined with the records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::Address;
use tokio::time::Instant;

use crate::backend::{Backend, DRAINED, Health, InitialHealth, NEVER_HEALTHY};
use crate::ejection::due_back;
use crate::member::Member;
use crate::overrides::Override;
use crate::source_state::ListedBackend;

/// How backends that join now begin.
pub(crate) struct Newcomers {
    pub is_checked: bool,
    /// They are not among those that the pool started with.
    pub are_late: bool,
    pub initial_health: InitialHealth,
}

#[derive(Default)]
pub(crate) struct BackendSet {
    /// In address order.
    pub members: Arc<[Member]>,
    /// No longer listed, but with requests in flight or an ejection to serve out. One that is listed
    /// again meanwhile gets its record back.
    pub departed: BTreeMap<Address, Member>,
    lists: Vec<Arc<[ListedBackend]>>,
    overrides: BTreeMap<Address, Override>,
}

impl BackendSet {
    /// `lists` are in order of precedence. Costs little if they are the same objects as last time.
    /// Returns how many backends joined and how many left.
    pub fn update(
        &mut self,
        lists: Vec<Arc<[ListedBackend]>>,
        overrides: BTreeMap<Address, Override>,
        newcomers: &Newcomers,
        now: Instant,
    ) -> (usize, usize) {
        self.departed.retain(|_, member| is_still_needed(&member.backend, now));
        if lists.iter().map(Arc::as_ptr).eq(self.lists.iter().map(Arc::as_ptr))
            && overrides == self.overrides
        {
            return (0, 0);
        }
        let mut listed = lists.concat();
        listed.sort_by_key(|&(address, _)| address);
        listed.dedup_by_key(|&mut (address, _)| address);

        let before = std::mem::take(&mut self.members);
        let mut unmatched = before.iter().peekable();
        let (mut joined, mut left) = (0, Vec::new());
        let mut members = Vec::with_capacity(listed.len());
        for (address, params) in listed {
            left.extend(std::iter::from_fn(|| unmatched.next_if(|m| m.backend.address < address)));
            let backend = match unmatched.next_if(|member| member.backend.address == address) {
                Some(member) => member.backend.clone(),
                None => {
                    joined += 1;
                    self.add_backend(address, newcomers, now)
                }
            };
            let overridden = overrides.get(&address).copied().unwrap_or_default();
            backend.set_condition(DRAINED, overridden.drain);
            members.push(Member { backend, params, overridden });
        }
        left.extend(unmatched);
        // All are kept until the next update: the old snapshot can still lease them for a moment.
        self.departed.extend(left.iter().map(|&member| (member.backend.address, member.clone())));
        (self.members, self.lists, self.overrides) = (members.into(), lists, overrides);
        (joined, left.len())
    }

    fn add_backend(
        &mut self,
        address: Address,
        newcomers: &Newcomers,
        now: Instant,
    ) -> Arc<Backend> {
        let backend = match self.departed.remove(&address) {
            Some(member) => member.backend,
            None => Arc::new(Backend::new(address, now)),
        };
        backend.track_ramp(false, Default::default(), now);
        if newcomers.is_checked {
            backend.set_condition(NEVER_HEALTHY, newcomers.are_late);
            backend.update_health(|health| match health {
                Health::Unhealthy { .. } => health.clone(),
                _ => newcomers.initial_health.get(&address).cloned().unwrap_or(Health::Unprobed),
            });
        }
        backend
    }
}

fn is_still_needed(backend: &Backend, now: Instant) -> bool {
    backend.counters.in_flight.load(Relaxed) > 0 || due_back(backend).is_some_and(|due| due > now)
}
