//! Taking up what storage has: at the start, in a reload, and as other gateways change it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_config::{AcmeConfig, Config};
use tokio::time::timeout;

use super::Acme;
use super::backoff::Backoff;
use super::disk::{Disk, is_hang};
use super::managed_name::{ManagedName, Stored, check_not_lost};
use super::storage::Storage;

/// A start or a reload goes on without the stored certificates once none has been read for this long.
const STALL: Duration = Duration::from_secs(2);
/// How many such periods it waits at most for storage that is only slow.
const MAX_PERIODS: usize = 5;

impl Acme {
    /// Takes the names of `config`, with what storage has for them. Call it before they are served. If
    /// storage is slow or hangs, this returns early, and the certificates are served once they are read.
    pub async fn follow(self: &Arc<Self>, config: &Config) {
        self.challenges.follow(config.acme.as_ref());
        let is_new_ca = self.take_names(config);
        let (acme, settings) = (self.clone(), config.acme.clone().filter(|_| is_new_ca));
        let mut reading = tokio::spawn(async move {
            acme.read_storage(|_, own| !own.is_loaded).await;
            if let Some(settings) = settings {
                let disk = acme.state.lock().disk.clone();
                let remove = move || {
                    Storage::remove_abandoned_drafts(&settings);
                    Ok(())
                };
                let _ = disk.run(remove).await;
            }
        });
        let loaded = || self.state.lock().names.values().filter(|own| own.is_loaded).count();
        for _ in 0..MAX_PERIODS {
            let before = loaded();
            if timeout(STALL, &mut reading).await.is_ok() {
                return;
            }
            if loaded() == before {
                break;
            }
        }
        tracing::warn!("going on without waiting for `acme.storage`, which is slow or hangs");
    }

    /// Returns whether the CA's settings have changed.
    fn take_names(&self, config: &Config) -> bool {
        let wanted: BTreeSet<_> =
            config.acme_names().into_iter().map(ToString::to_string).collect();
        let mut state = self.state.lock();
        state.names.retain(|name, _| wanted.contains(name));
        let is_new_ca = state.settings != config.acme;
        if is_new_ca {
            state.settings = config.acme.clone();
            // Calls that hang in the old storage must not keep a new one from being used.
            state.disk = Disk::default();
            state.all_names = None;
            state.checks = Backoff::default();
            state.names.values_mut().for_each(ManagedName::change_ca);
        }
        for name in wanted {
            state.names.entry(name).or_default();
        }
        is_new_ca
    }

    /// Reads what storage has for the names that `is_wanted` picks.
    pub(super) async fn read_storage(&self, is_wanted: impl Fn(&str, &ManagedName) -> bool) {
        let (settings, disk, names) = {
            let state = self.state.lock();
            let wanted = state.names.iter().filter(|(name, own)| is_wanted(name, own));
            let names: Vec<_> = wanted.map(|(name, _)| name.clone()).collect();
            let Some(settings) = state.settings.as_ref().filter(|_| !names.is_empty()) else {
                return;
            };
            (settings.clone(), state.disk.clone(), names)
        };
        self.read_names(&settings, &disk, &names).await;
        self.read_stand_ins(&settings, &disk, &names).await;
    }

    async fn read_names(&self, settings: &AcmeConfig, disk: &Disk, names: &[String]) {
        let open = async {
            let storage = Storage::open(settings, disk).await?;
            anyhow::Ok((storage.backoffs().await?, storage))
        };
        let mut opened = open.await.map_err(|error| format!("{error:#}"));
        if let Ok((backoffs, _)) = &opened {
            self.change(settings, |state| {
                let own = state.all_names.get_or_insert_with(|| backoffs.all_names.clone());
                own.join_wait(&backoffs.all_names, SystemTime::now());
            });
        }
        for name in names {
            let stored = match &opened {
                Ok((backoffs, storage)) => {
                    let known =
                        self.state.lock().names.get(name).and_then(|own| own.issued.clone());
                    let had = self
                        .state
                        .lock()
                        .names
                        .get(name)
                        .and_then(|own| own.certificate_from_this_ca().cloned());
                    let read = async {
                        let stored = Stored::read(storage, backoffs, name, known).await?;
                        if let Some(had) = &had {
                            check_not_lost(storage, &stored, had).await?;
                        }
                        anyhow::Ok(stored)
                    };
                    let read = read.await;
                    if let Some(error) = read.as_ref().err().filter(|error| is_hang(error)) {
                        opened = Err(format!("{error:#}"));
                    }
                    read.map_err(|error| format!("{error:#}"))
                }
                Err(error) => Err(error.clone()),
            };
            self.change_name(settings, name, |own| own.take_stored(name, stored));
        }
    }

    /// A certificate from the first CA on the same host can serve until this CA has issued its own.
    async fn read_stand_ins(&self, settings: &AcmeConfig, disk: &Disk, names: &[String]) {
        let storage = Storage::of_host(settings, disk);
        for name in names {
            if self.certificate(name).is_some() {
                continue;
            }
            match storage.certificate(name).await {
                Ok(Some(issued)) => self.change_name(settings, name, |own| own.stand_in(issued)),
                Err(error) if is_hang(&error) => return,
                Ok(None) | Err(_) => {}
            }
        }
    }
}
