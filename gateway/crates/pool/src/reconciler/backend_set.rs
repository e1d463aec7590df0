//! Who is in a pool: the sources' lists and the operator's overrides, joined with the records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel_config::Address;
use tokio::time::Instant;

use crate::health::ejection::due_back;
use crate::members::backend::{Backend, DRAINED, Health, InitialHealth, NEVER_HEALTHY};
use crate::members::handover::{Handover, Leaving};
use crate::members::member::Member;
use crate::members::overrides::Override;
use crate::members::source_state::{ListedBackend, SourceState};

/// How backends that join now begin.
pub(crate) struct Newcomers {
    pub is_checked: bool,
    /// They are not among those that the pool started with.
    pub are_late: bool,
    pub initial_health: InitialHealth,
    /// How long those that they replace may serve on; zero for not at all.
    pub handover: Duration,
}

#[derive(Default)]
pub(crate) struct BackendSet {
    /// The listed ones and those in a handover, in address order.
    pub members: Arc<[Member]>,
    /// No longer listed, but in a handover, with requests in flight or with an ejection to serve out. One
    /// that is listed again meanwhile gets its record back.
    pub departed: BTreeMap<Address, Member>,
    pub handover: Handover,
    /// In address order.
    listed: Arc<[Member]>,
    lists: Vec<SourceList>,
    overrides: BTreeMap<Address, Override>,
}

/// A source, and its answer at one moment.
pub(crate) type SourceList = (Arc<SourceState>, Arc<[ListedBackend]>);

impl BackendSet {
    /// `lists` are in order of precedence. Costs little if they are the same objects as last time.
    /// Returns how many backends joined and how many left.
    pub fn update(
        &mut self,
        lists: Vec<SourceList>,
        overrides: BTreeMap<Address, Override>,
        newcomers: &Newcomers,
        now: Instant,
    ) -> (usize, usize) {
        let leaving = &mut self.handover.leaving;
        self.departed.retain(|at, member| leaving.contains_key(at) || is_still_needed(member, now));
        let identity = |(source, list): &SourceList| (Arc::as_ptr(source), Arc::as_ptr(list));
        let has_changed = !lists.iter().map(identity).eq(self.lists.iter().map(identity))
            || overrides != self.overrides;
        let mut counts = (0, 0);
        if has_changed {
            let before = self.listed.clone();
            let (joined, left) = self.list_members(&lists, &overrides, newcomers, now);
            if !newcomers.handover.is_zero() && !left.is_empty() {
                self.begin_handover(&before, &left, now + newcomers.handover);
            }
            // A reload that replaces a source may be turning the pool into another service.
            self.handover.leaving.retain(|_, leaving| {
                lists.iter().any(|(source, _)| Arc::ptr_eq(source, &leaving.source))
            });
            (self.lists, self.overrides, counts) = (lists, overrides, (joined, left.len()));
        }
        if self.handover.review(&self.listed, &self.overrides, newcomers.handover, now)
            || has_changed
        {
            self.members = self.with_leaving();
        }
        counts
    }

    /// Returns how many joined, and those that left.
    fn list_members(
        &mut self,
        lists: &[SourceList],
        overrides: &BTreeMap<Address, Override>,
        newcomers: &Newcomers,
        now: Instant,
    ) -> (usize, Vec<Member>) {
        let mut listed: Vec<_> = lists.iter().flat_map(|(_, list)| list.iter().copied()).collect();
        listed.sort_by_key(|&(address, _)| address);
        listed.dedup_by_key(|&mut (address, _)| address);

        let before = std::mem::take(&mut self.listed);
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
            members.push(Member { backend, params, overridden, handover: None });
        }
        left.extend(unmatched);
        // All are kept until the next update: the old snapshot can still lease them for a moment.
        self.departed.extend(left.iter().map(|&member| (member.backend.address, member.clone())));
        self.listed = members.into();
        (joined, left.into_iter().cloned().collect())
    }

    /// Offers those that have just left. The review keeps as many as are needed.
    fn begin_handover(&mut self, before: &[Member], left: &[Member], until: Instant) {
        let mut weights: BTreeMap<u8, f64> = BTreeMap::new();
        for member in before.iter().filter(|member| member.is_up()) {
            *weights.entry(member.params.rank).or_default() += f64::from(member.weight());
        }
        for (source, list) in self.lists.iter().filter(|(source, _)| source.allows_handover()) {
            for (address, _) in list.iter() {
                let Ok(at) = left.binary_search_by_key(address, |m| m.backend.address) else {
                    continue;
                };
                let (member, source) = (left[at].clone(), source.clone());
                let former_total_weight = weights.get(&member.params.rank).copied().unwrap_or(0.0);
                let leaving = Leaving { member, source, until, former_total_weight };
                self.handover.leaving.entry(*address).or_insert(leaving);
            }
        }
    }

    /// Carries on a handover that another process began.
    pub fn resume_handover(&mut self, leaving: Vec<Leaving>) {
        for leaving in leaving {
            let address = leaving.member.backend.address;
            if self.listed.binary_search_by_key(&address, |m| m.backend.address).is_err() {
                self.departed.insert(address, leaving.member.clone());
                self.handover.leaving.insert(address, leaving);
            }
        }
    }

    fn with_leaving(&self) -> Arc<[Member]> {
        if self.handover.leaving.is_empty() {
            return self.listed.clone();
        }
        let leaving = self.handover.leaving.values().map(|leaving| &leaving.member);
        let mut members: Vec<_> = self.listed.iter().chain(leaving).cloned().collect();
        members.sort_by_key(|member| member.backend.address);
        members.into()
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
        // It has never stopped serving.
        if self.handover.leaving.remove(&address).is_some() {
            return backend;
        }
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

fn is_still_needed(Member { backend, .. }: &Member, now: Instant) -> bool {
    backend.counters.in_flight.load(Relaxed) > 0 || due_back(backend).is_some_and(|due| due > now)
}
