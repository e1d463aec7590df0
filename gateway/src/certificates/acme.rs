//! Which names have certificates from the CA, and when each is next ordered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use evenkeel_config::{AcmeConfig, Certificate, Config};
use evenkeel_policy::HttpChallenges;
use parking_lot::Mutex;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::order::{Failure, Order, Stage};
use super::storage::Storage;

/// For TLS-ALPN-01 (RFC 8737).
pub const ACME_PROTOCOL: &[u8] = b"acme-tls/1";
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_secs(3_600);

/// It outlives reloads. Orders are made one at a time, for one name each, so that a name that cannot be
/// validated costs the others nothing.
#[derive(Default)]
pub struct Acme {
    names: Mutex<BTreeMap<String, Name>>,
    /// That which `names` have been read from storage for.
    config: Mutex<Option<AcmeConfig>>,
    pub http_challenges: Arc<HttpChallenges>,
    pub(super) tls_challenge: Mutex<Option<(String, Arc<CertifiedKey>)>>,
}

#[derive(Default)]
struct Name {
    certificate: Option<Certificate>,
    /// The certificate is from another CA than the present one.
    is_outdated: bool,
    failures: u32,
    /// How many of those the CA counts against a limit.
    failed_validations: u32,
    error: Option<String>,
    not_before: Option<Instant>,
    /// The part of that wait which the CA has asked for.
    asked_until: Option<Instant>,
}

/// A wait that the CA has asked for, as one process tells the next.
#[derive(Serialize, Deserialize)]
pub struct Wait {
    directory: String,
    name: String,
    left: Duration,
    error: Option<String>,
}

/// With a third of its life left, as Let's Encrypt advises.
fn is_due(certificate: &Certificate) -> bool {
    Utc::now().timestamp() >= certificate.expires - (certificate.expires - certificate.begins) / 3
}

fn stored(settings: &AcmeConfig, name: &str) -> anyhow::Result<Option<Certificate>> {
    Storage::open(settings)?.certificate(name)
}

impl Acme {
    pub fn certificate(&self, name: &str) -> Option<Certificate> {
        self.names.lock().get(name)?.certificate.clone()
    }

    pub(super) fn challenge_certificate(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        self.tls_challenge.lock().clone().filter(|(own, _)| own == name).map(|(_, key)| key)
    }

    pub fn is_failing(&self, name: &str) -> bool {
        self.names.lock().get(name).is_some_and(|own| own.error.is_some())
    }

    pub fn warnings(&self) -> Vec<String> {
        let warning = |(name, own): (&String, &Name)| {
            let what = if own.certificate.is_some() { "Cannot renew the" } else { "Cannot get a" };
            Some(format!("{what} certificate for {name}: {}", own.error.as_ref()?))
        };
        self.names.lock().iter().filter_map(warning).collect()
    }

    pub fn waits(&self) -> Vec<Wait> {
        let Some(directory) = self.directory() else { return Vec::new() };
        let wait = |(name, own): (&String, &Name)| {
            let left = own.asked_until?.checked_duration_since(Instant::now())?;
            let (directory, name, error) = (directory.clone(), name.clone(), own.error.clone());
            Some(Wait { directory, name, left, error })
        };
        self.names.lock().iter().filter_map(wait).collect()
    }

    pub fn resume_waits(&self, waits: Vec<Wait>) {
        let directory = self.directory();
        for wait in waits.into_iter().filter(|wait| Some(&wait.directory) == directory.as_ref()) {
            if let Some(own) = self.names.lock().get_mut(&wait.name) {
                let until = Instant::now().checked_add(wait.left);
                (own.not_before, own.asked_until, own.error) = (until, until, wait.error);
            }
        }
    }

    fn directory(&self) -> Option<String> {
        self.config.lock().as_ref().map(AcmeConfig::directory)
    }

    /// Takes the names of `config`, with what storage has for them. Call it before they are served.
    pub async fn follow(self: &Arc<Self>, config: &Arc<Config>) {
        let (acme, config) = (self.clone(), config.clone());
        let follow = move || {
            let before = std::mem::replace(&mut *acme.config.lock(), config.acme.clone());
            let wanted: BTreeSet<_> =
                config.acme_names().into_iter().map(ToString::to_string).collect();
            acme.names.lock().retain(|name, _| wanted.contains(name));
            let Some(settings) = &config.acme else { return };
            for name in wanted {
                if before != config.acme || !acme.names.lock().contains_key(&name) {
                    // A certificate from the last CA serves until the new one has issued its own.
                    let stored = stored(settings, &name).ok().flatten();
                    let old =
                        acme.certificate(&name).or_else(|| Storage::stand_in(settings, &name));
                    let own = Name {
                        is_outdated: stored.is_none(),
                        certificate: stored.or(old),
                        ..Name::default()
                    };
                    acme.names.lock().insert(name, own);
                }
            }
        };
        let _ = spawn_blocking(follow).await;
    }

    /// Returns whether any name was due.
    pub async fn order_next(&self, config: &Config) -> bool {
        let next = |names: &BTreeMap<String, Name>| {
            let is_ready = |own: &Name| own.not_before.is_none_or(|time| time <= Instant::now());
            let is_needed =
                |own: &Name| own.is_outdated || own.certificate.as_ref().is_none_or(is_due);
            let due = names.iter().filter(|(_, own)| is_ready(own) && is_needed(own));
            due.min_by_key(|(_, own)| own.failures)
                .map(|(name, own)| (name.clone(), own.failed_validations))
        };
        let Some((name, failed_validations)) = next(&self.names.lock()) else { return false };
        // A reload may be between the names and the listeners.
        let is_served = config.acme_names().iter().any(|own| own.to_string() == name);
        let Some(settings) =
            config.acme.as_ref().filter(|_| is_served && *self.config.lock() == config.acme)
        else {
            return false;
        };

        // Port 80 also works behind a proxy that ends TLS. After a failure the other challenge is tried.
        let plain_ports = || {
            config.listeners.iter().filter(|own| own.tls.is_none()).map(|own| own.address.port())
        };
        let by_http = plain_ports().count() > 0
            && plain_ports().any(|port| port == 80) == failed_validations.is_multiple_of(2);
        let result = match stored(settings, &name) {
            // Another process has renewed it.
            Ok(Some(stored)) if !is_due(&stored) => Ok(stored),
            Ok(_) => Order { acme: self, settings, name: &name, by_http }.run().await,
            Err(error) => {
                Err(Failure { error: format!("{error:#}"), stage: Stage::Order, retry_after: None })
            }
        };
        let is_current = *self.config.lock() == config.acme;
        let concerns_all = result.as_ref().is_err_and(|failure| failure.stage == Stage::Account);
        let mut names = self.names.lock();
        let Some(own) = names.get_mut(&name).filter(|_| is_current) else { return true };
        own.record(&name, result);
        if concerns_all {
            let (not_before, asked_until) = (own.not_before, own.asked_until);
            for other in names.values_mut() {
                other.not_before = other.not_before.max(not_before);
                other.asked_until = other.asked_until.max(asked_until);
            }
        }
        true
    }
}

impl Name {
    fn record(&mut self, name: &str, result: Result<Certificate, Failure>) {
        let Failure { error, stage, retry_after } = match result {
            Ok(certificate) => {
                tracing::info!(name, "serving a new certificate from ACME");
                // A wrong clock must not make it order without end.
                let pause = if is_due(&certificate) { MAX_PAUSE } else { Duration::ZERO };
                *self = Self {
                    certificate: Some(certificate),
                    not_before: Some(Instant::now() + pause),
                    ..Self::default()
                };
                return;
            }
            Err(failure) => failure,
        };
        // Let's Encrypt allows five failed validations an hour.
        let doublings = (self.failures + 2 * self.failed_validations).min(16);
        let backoff =
            (FIRST_PAUSE * (1 << doublings)).min(MAX_PAUSE).mul_f64(rand::random_range(0.8..=1.0));
        let pause = backoff.max(retry_after.unwrap_or_default());
        tracing::warn!(name, "ACME failed, and is tried again in {} s: {error}", pause.as_secs());
        (self.failures, self.failed_validations) =
            (self.failures + 1, self.failed_validations + u32::from(stage == Stage::Validation));
        (self.error, self.not_before) = (Some(error), Some(Instant::now() + pause));
        self.asked_until = retry_after.map(|wait| Instant::now() + wait);
    }
}
