//! The host names in one source's list, each kept resolved on its own.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Address, Endpoint, Entry, HostName};
use evenkeel_pool::ListedBackend;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::feed::jittered;
use super::resolver::{Family, MIN_REFRESH, Resolver};

const MAX_IN_FLIGHT: usize = 16;
/// How many failing names one message gives.
const MAX_SHOWN: usize = 5;

/// Each name's last real answer.
pub(super) type KnownAddresses = Arc<Mutex<HashMap<HostName, Vec<IpAddr>>>>;

type LookupResult = (HostName, anyhow::Result<(Vec<IpAddr>, Duration)>);

pub(super) struct Names {
    resolver: Arc<Resolver>,
    family: Family,
    known: KnownAddresses,
    wanted: HashSet<HostName>,
    /// Wanted names whose first lookup has not ended.
    untried: HashSet<HostName>,
    wait_until: Option<Instant>,
    /// A wanted name is either here or in `resolving`.
    schedule: BTreeSet<(Instant, HostName)>,
    resolving: HashSet<HostName>,
    lookups: JoinSet<LookupResult>,
    errors: BTreeMap<HostName, String>,
}

#[derive(Default)]
pub(super) struct Progress {
    pub changed: bool,
    pub failed: bool,
}

impl Names {
    pub fn new(resolver: Arc<Resolver>, family: Family, known: KnownAddresses) -> Self {
        Self {
            resolver,
            family,
            known,
            wanted: HashSet::new(),
            untried: HashSet::new(),
            wait_until: None,
            schedule: BTreeSet::new(),
            resolving: HashSet::new(),
            lookups: JoinSet::new(),
            errors: BTreeMap::new(),
        }
    }

    /// Follows the names in `entries`, and forgets all others. New ones are worth waiting for, for
    /// up to `time_limit`.
    pub fn track(&mut self, entries: &[Entry], time_limit: Duration) {
        let wanted: HashSet<HostName> = (entries.iter())
            .filter_map(|entry| match &entry.endpoint {
                Endpoint::Name(name, _) => Some(name.clone()),
                _ => None,
            })
            .collect();
        let now = Instant::now();
        if !self.has_untried() {
            self.wait_until = None;
        }
        for name in wanted.difference(&self.wanted) {
            self.untried.insert(name.clone());
            self.wait_until.get_or_insert(now + time_limit);
            if !self.resolving.contains(name) {
                self.schedule.insert((now, name.clone()));
            }
        }
        self.untried.retain(|name| wanted.contains(name));
        self.schedule.retain(|(_, name)| wanted.contains(name));
        self.errors.retain(|name, _| wanted.contains(name));
        self.known.lock().retain(|name, _| wanted.contains(name));
        self.wanted = wanted;
    }

    pub fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }

    /// Whether some name has yet to get an answer, even a negative one.
    pub fn has_unanswered(&self) -> bool {
        let known = self.known.lock();
        self.wanted.iter().any(|name| !known.contains_key(name))
    }

    pub fn is_worth_waiting_for(&self) -> bool {
        self.has_untried() && self.wait_until.is_some()
    }

    pub fn error(&self) -> Option<String> {
        let mut shown: Vec<_> = self.errors.values().take(MAX_SHOWN).cloned().collect();
        if self.errors.len() > MAX_SHOWN {
            shown.push(format!("{} more names fail", self.errors.len() - MAX_SHOWN));
        }
        (!shown.is_empty()).then(|| shown.join("; "))
    }

    /// Waits until lookups have ended or the time limit has run out. Safe to cancel.
    pub async fn progress(&mut self) -> Progress {
        loop {
            let next_due = self.launch_due();
            let wait_until = self.wait_until;
            let or_now = |time: Option<Instant>| time.unwrap_or_else(Instant::now);
            tokio::select! {
                Some(Ok(result)) = self.lookups.join_next() => {
                    let mut progress = Progress::default();
                    self.take(result, &mut progress);
                    while let Some(Ok(result)) = self.lookups.try_join_next() {
                        self.take(result, &mut progress);
                    }
                    return progress;
                }
                () = sleep_until(or_now(wait_until)), if wait_until.is_some() => {
                    self.wait_until = None;
                    return Progress::default();
                }
                () = sleep_until(or_now(next_due)), if next_due.is_some() => {}
                else => std::future::pending().await,
            }
        }
    }

    /// Returns when the next lookup is due; `None` if none is, or it must wait for a place.
    fn launch_due(&mut self) -> Option<Instant> {
        while self.lookups.len() < MAX_IN_FLIGHT {
            let due = self.schedule.first()?.0;
            if due > Instant::now() {
                return Some(due);
            }
            let (_, name) = self.schedule.pop_first()?;
            self.resolving.insert(name.clone());
            let (resolver, family) = (self.resolver.clone(), self.family);
            self.lookups.spawn(async move {
                let result = resolver.addresses(&name, family).await;
                (name, result)
            });
        }
        None
    }

    fn take(&mut self, (name, result): LookupResult, progress: &mut Progress) {
        self.resolving.remove(&name);
        if !self.wanted.contains(&name) {
            return;
        }
        self.untried.remove(&name);
        let (error, wait) = match result {
            Ok((addresses, refresh_after)) => {
                let error = addresses.is_empty().then(|| format!("{name} has no address"));
                let before = self.known.lock().insert(name.clone(), addresses.clone());
                progress.changed |= before != Some(addresses);
                (error, refresh_after)
            }
            Err(error) => {
                (Some(format!("cannot resolve {name}: {error:#}")), jittered(MIN_REFRESH))
            }
        };
        progress.failed |= error.is_some();
        match error {
            Some(error) => self.errors.insert(name.clone(), error),
            None => self.errors.remove(&name),
        };
        self.schedule.insert((Instant::now() + wait, name));
    }

    /// The backends that `entries` stand for at present.
    pub fn expand(&self, entries: &[Entry]) -> Arc<[ListedBackend]> {
        expand(entries, &self.known.lock())
    }
}

/// Each `known` address of a name becomes a backend, with the entry's weight and options. They are in
/// address order, and where two entries lead to one address, the first counts.
pub(super) fn expand(
    entries: &[Entry],
    known: &HashMap<HostName, Vec<IpAddr>>,
) -> Arc<[ListedBackend]> {
    let mut listed = Vec::with_capacity(entries.len());
    for Entry { endpoint, params } in entries {
        match endpoint {
            Endpoint::Ip(address) => listed.push((Address::Ip(*address), *params)),
            Endpoint::Unix(path) => listed.push((Address::unix(path), *params)),
            Endpoint::Name(name, port) => {
                let addresses = known.get(name).into_iter().flatten();
                listed.extend(
                    addresses.map(|&ip| (Address::Ip(SocketAddr::new(ip, *port)), *params)),
                );
            }
        }
    }
    listed.sort_by_key(|&(address, _)| address);
    listed.dedup_by_key(|&mut (address, _)| address);
    listed.into()
}
