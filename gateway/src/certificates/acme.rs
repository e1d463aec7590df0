//! Which names have certificates from the CA, and which is ordered next.

mod backoff;
mod ca_client;
mod failure;
mod managed_name;
mod order;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_config::{AcmeConfig, Certificate, Config};
use evenkeel_policy::HttpChallenges;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use self::backoff::{Backoff, Backoffs};
use self::failure::{Failure, Scope};
use self::managed_name::ManagedName;
use self::order::{Challenges, Order};
pub use self::storage::Storage;
use super::status::CertificateStatus;

/// For TLS-ALPN-01 (RFC 8737).
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";

/// The certificates that come by ACME. It outlives reloads. Orders are made one at a time, for one name
/// each, so that a name that cannot be validated costs the others nothing.
#[derive(Default)]
pub struct Acme {
    /// Handshakes take this lock, so it is never held while storage or the CA is waited for.
    state: Mutex<State>,
    challenges: Challenges,
}

#[derive(Default)]
struct State {
    settings: Option<AcmeConfig>,
    names: BTreeMap<String, ManagedName>,
    /// The wait that holds for every name. It is `None` until it has been read from storage.
    all_names: Option<Backoff>,
}

/// A wait that outlasts a process, as one process tells the next in an upgrade. Storage has the same,
/// unless it cannot be written or the other process is of an earlier release.
#[derive(Serialize, Deserialize)]
pub struct Wait {
    directory: String,
    name: String,
    left: Duration,
    error: Option<String>,
}

impl Acme {
    pub fn certificate(&self, name: &str) -> Option<Certificate> {
        self.state.lock().names.get(name)?.certificate.clone()
    }

    pub fn http_challenges(&self) -> Arc<HttpChallenges> {
        self.challenges.http.clone()
    }

    pub(super) fn challenge_certificate(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        self.challenges.tls.lock().clone().filter(|(own, _)| own == name).map(|(_, key)| key)
    }

    pub fn is_failing(&self, name: &str) -> bool {
        self.state.lock().names.get(name).is_some_and(|own| own.error().is_some())
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |(name, own): (&String, &ManagedName)| {
            let what = if own.certificate.is_some() { "Cannot renew the" } else { "Cannot get a" };
            Some(format!("{what} certificate for {name}: {}", own.error()?))
        };
        self.state.lock().names.iter().filter_map(warning).collect()
    }

    pub fn statuses(&self) -> Vec<CertificateStatus> {
        let state = self.state.lock();
        let wait_of_all = state.all_names.as_ref().and_then(|all| all.wait(SystemTime::now()));
        state.names.iter().map(|(name, own)| own.status(name, wait_of_all)).collect()
    }

    pub fn waits(&self) -> Vec<Wait> {
        let (state, now) = (self.state.lock(), SystemTime::now());
        let of_all = state.all_names.as_ref().and_then(|backoff| backoff.kept_wait(now));
        let wait = |(name, own): (&String, &ManagedName)| {
            Some(Wait {
                directory: state.settings.as_ref()?.directory(),
                name: name.clone(),
                left: own.backoff.kept_wait(now).max(of_all)?,
                error: own.backoff.error.clone(),
            })
        };
        state.names.iter().filter(|(_, own)| own.needs_certificate()).filter_map(wait).collect()
    }

    pub async fn resume_waits(&self, waits: Vec<Wait>) {
        let Some(settings) = self.state.lock().settings.clone().filter(|_| !waits.is_empty())
        else {
            return;
        };
        for wait in waits.into_iter().filter(|wait| wait.directory == settings.directory()) {
            if let Some(own) = self.state.lock().names.get_mut(&wait.name)
                && own.needs_certificate()
            {
                own.backoff.hold(wait.left, SystemTime::now());
                own.backoff.error = wait.error;
            }
        }
        self.save_backoffs(&settings).await;
    }

    /// Takes the names of `config`, with what storage has for them. Call it before they are served.
    pub async fn follow(self: &Arc<Self>, config: &Config) {
        let wanted: BTreeSet<_> =
            config.acme_names().into_iter().map(ToString::to_string).collect();
        {
            let mut state = self.state.lock();
            state.names.retain(|name, _| wanted.contains(name));
            if state.settings != config.acme {
                state.settings = config.acme.clone();
                state.all_names = None;
                state.names.values_mut().for_each(ManagedName::change_ca);
            }
            for name in wanted {
                state.names.entry(name).or_default();
            }
        }
        self.read_storage(|_, own| !own.is_loaded).await;
    }

    /// Orders a certificate for the next name that needs one. Returns whether there was such a name.
    pub async fn order_next(self: &Arc<Self>, config: &Config) -> bool {
        self.read_storage(|_, own| own.is_to_be_read()).await;
        let Some((name, _)) = self.next_to_order(config) else { return false };
        // Another process may have renewed it since the last read.
        self.read_storage(|other, _| other == name).await;
        let still_next = self.next_to_order(config).filter(|(next, _)| *next == name);
        let (Some((_, failures)), Some(settings)) = (still_next, &config.acme) else { return true };

        let by_http = is_by_http(config, failures);
        let result = Order::new(settings, &name, &self.challenges, by_http).run().await;
        self.record(settings, &name, result);
        self.save_backoffs(settings).await;
        true
    }

    /// Gives the name, and how often in a row it has failed through its own fault.
    fn next_to_order(&self, config: &Config) -> Option<(String, u32)> {
        let (state, now) = (self.state.lock(), SystemTime::now());
        // A reload may have given the names, and not yet the listeners that answer their challenges.
        if state.settings != config.acme || !state.all_names.as_ref()?.is_over(now) {
            return None;
        }
        let ready = state.names.iter().filter(|(_, own)| own.is_to_be_ordered(now));
        let (name, own) = ready.min_by_key(|(_, own)| own.attempts)?;
        let is_served = config.acme_names().iter().any(|served| served.as_str() == name);
        is_served.then(|| (name.clone(), own.backoff.failures))
    }

    fn record(&self, settings: &AcmeConfig, name: &str, result: Result<Certificate, Failure>) {
        let State { settings: current, names, all_names } = &mut *self.state.lock();
        let is_current = current.as_ref() == Some(settings);
        let Some(own) = names.get_mut(name).filter(|_| is_current) else { return };
        let all_names = all_names.get_or_insert_default();
        let failure = match result {
            Ok(certificate) => {
                *all_names = Backoff::default();
                return own.take_issued(name, certificate);
            }
            Err(failure) => failure,
        };
        own.attempts = own.attempts.saturating_add(1);
        own.backoff.error = Some(failure.error.clone());
        let (backoff, who) = match failure.scope {
            Scope::AllNames => (all_names, "ACME failed, and all names are"),
            Scope::OneName => {
                *all_names = Backoff::default();
                (&mut own.backoff, "ACME failed, and is")
            }
        };
        let wait = backoff.record(&failure, rand::random_range(0.8..=1.0), SystemTime::now());
        tracing::warn!(name, "{who} tried again in {} s: {}", wait.as_secs(), failure.error);
    }

    /// Reads what storage has for the names that `is_wanted` picks.
    async fn read_storage(self: &Arc<Self>, is_wanted: impl Fn(&str, &ManagedName) -> bool) {
        let (settings, names) = {
            let state = self.state.lock();
            let wanted = state.names.iter().filter(|(name, own)| is_wanted(name, own));
            let names: Vec<_> = wanted.map(|(name, _)| name.clone()).collect();
            let Some(settings) = state.settings.as_ref().filter(|_| !names.is_empty()) else {
                return;
            };
            (settings.clone(), names)
        };
        let acme = self.clone();
        let _ = spawn_blocking(move || acme.read_names(&settings, &names)).await;
    }

    fn read_names(&self, settings: &AcmeConfig, names: &[String]) {
        let describe = |error: anyhow::Error| format!("{error:#}");
        let opened = Storage::open(settings).and_then(|storage| Ok((storage.backoffs()?, storage)));
        let opened = opened.map_err(describe);
        for name in names {
            let stored = opened.as_ref().map_err(String::clone).and_then(|(backoffs, storage)| {
                let backoff = backoffs.by_name.get(name).cloned().unwrap_or_default();
                Ok((storage.certificate(name).map_err(describe)?, backoff))
            });
            let has_none = !matches!(stored, Ok((Some(_), _))) && self.certificate(name).is_none();
            let stand_in = if has_none { Storage::stand_in(settings, name) } else { None };

            let mut state = self.state.lock();
            if state.settings.as_ref() != Some(settings) {
                return;
            }
            if let Ok((backoffs, _)) = &opened {
                state.all_names.get_or_insert_with(|| backoffs.all_names.clone());
            }
            if let Some(own) = state.names.get_mut(name) {
                own.certificate = own.certificate.take().or(stand_in);
                own.take_stored(name, stored);
            }
        }
    }

    async fn save_backoffs(&self, settings: &AcmeConfig) {
        let Some(backoffs) = self.state.lock().backoffs(settings) else { return };
        let settings = settings.clone();
        let saved = spawn_blocking(move || Storage::open(&settings)?.save_backoffs(backoffs)).await;
        if let Ok(Err(error)) = saved {
            tracing::warn!("ACME's waits will not survive a restart: {error:#}");
        }
    }
}

impl State {
    /// `None` unless they are those of the CA of `settings`, and have been read from storage.
    fn backoffs(&self, settings: &AcmeConfig) -> Option<Backoffs> {
        let all_names =
            self.all_names.clone().filter(|_| self.settings.as_ref() == Some(settings))?;
        let waiting = self.names.iter().filter(|(_, own)| own.backoff != Backoff::default());
        let by_name = waiting.map(|(name, own)| (name.clone(), own.backoff.clone())).collect();
        Some(Backoffs { all_names, by_name })
    }
}

/// Whether to use HTTP-01, and not TLS-ALPN-01. Port 80 also works behind a proxy that ends TLS, so it comes
/// first. After each failure the other challenge is tried.
fn is_by_http(config: &Config, failures: u32) -> bool {
    let serving_http = config.listeners.iter().filter(|listener| listener.serves_http());
    let mut plain = serving_http.filter(|listener| listener.tls.is_none()).peekable();
    plain.peek().is_some()
        && plain.any(|listener| listener.address.port() == 80) == failures.is_multiple_of(2)
}
