//! Which names have certificates from the CA, and which is ordered next.

mod backoff;
mod ca_client;
mod disk;
mod failure;
mod handover;
mod issued;
mod managed_name;
mod order;
mod reading;
mod storage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_config::{AcmeConfig, Certificate, Config};
use evenkeel_policy::HttpChallenges;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;

use self::backoff::{Backoff, Backoffs};
use self::disk::Disk;
use self::failure::{Failure, Scope};
pub use self::handover::{CertificateHandover, Wait};
use self::issued::Issued;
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
    disk: Disk,
    names: BTreeMap<String, ManagedName>,
    /// The wait that holds for every name. It is `None` until it has been read from storage.
    all_names: Option<Backoff>,
}

impl Acme {
    pub fn certificate(&self, name: &str) -> Option<Certificate> {
        self.state.lock().names.get(name)?.certificate().cloned()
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
            let what = if own.issued.is_some() { "Cannot renew the" } else { "Cannot get a" };
            Some(format!("{what} certificate for {name}: {}", own.error()?))
        };
        self.state.lock().names.iter().filter_map(warning).collect()
    }

    pub fn statuses(&self) -> Vec<CertificateStatus> {
        let state = self.state.lock();
        let wait_of_all = state.all_names.as_ref().and_then(|all| all.wait(SystemTime::now()));
        state.names.iter().map(|(name, own)| own.status(name, wait_of_all)).collect()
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
        let disk = self.state.lock().disk.clone();
        let result = Order::new(settings, &disk, &name, &self.challenges, by_http).run().await;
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

    fn record(&self, settings: &AcmeConfig, name: &str, result: Result<Issued, Failure>) {
        let State { settings: current, names, all_names, .. } = &mut *self.state.lock();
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

    async fn save_backoffs(&self, settings: &AcmeConfig) {
        let Some(backoffs) = self.state.lock().backoffs(settings) else { return };
        let disk = self.state.lock().disk.clone();
        let save = async { Storage::open(settings, &disk).await?.save_backoffs(backoffs).await };
        if let Err(error) = save.await {
            tracing::warn!("ACME's waits will not survive a restart: {error:#}");
        }
    }

    /// Applies what was learned under `settings`, unless a reload has replaced those meanwhile.
    fn change(&self, settings: &AcmeConfig, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        if state.settings.as_ref() == Some(settings) {
            change(&mut state);
        }
    }

    /// Does the same for one name, unless a reload has removed it.
    fn change_name(
        &self,
        settings: &AcmeConfig,
        name: &str,
        change: impl FnOnce(&mut ManagedName),
    ) {
        self.change(settings, |state| {
            if let Some(own) = state.names.get_mut(name) {
                change(own);
            }
        });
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
