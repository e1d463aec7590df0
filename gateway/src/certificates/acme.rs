//! Certificates by ACME. This file has what listeners and the admin API ask of them.
//!
//! Gateways that share `acme.storage` act as one. Whichever holds the `lease` talks to the CA (`upkeep`) and
//! writes to `storage`, and all of them take up what it has written (`reading`, `challenges`).

mod backoff;
mod ca_client;
mod challenges;
mod disk;
mod failure;
mod handover;
mod issued;
mod lease;
mod managed_name;
mod order;
mod reading;
mod renewal;
mod storage;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_config::{AcmeConfig, Certificate};
use parking_lot::Mutex;

use self::backoff::Backoff;
pub use self::challenges::Challenges;
use self::disk::Disk;
pub use self::handover::{CertificateHandover, Wait};
use self::lease::Contender;
use self::managed_name::ManagedName;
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
    pub challenges: Arc<Challenges>,
    contender: Contender,
}

#[derive(Default)]
struct State {
    settings: Option<AcmeConfig>,
    disk: Disk,
    names: BTreeMap<String, ManagedName>,
    /// The wait that holds for every name. It is `None` until it has been read from storage.
    all_names: Option<Backoff>,
    /// The pause in asking for renewal information, after the CA or the storage has failed.
    checks: Backoff,
}

impl Acme {
    pub fn certificate(&self, name: &str) -> Option<Certificate> {
        self.state.lock().names.get(name)?.certificate().cloned()
    }

    pub fn is_failing(&self, name: &str) -> bool {
        self.state.lock().names.get(name).is_some_and(|own| own.error().is_some())
    }

    /// Whether some name has no certificate, and storage has yet to say whether it has one.
    pub fn awaits_storage(&self) -> bool {
        self.state.lock().names.values().any(|own| own.issued.is_none() && !own.is_loaded)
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
