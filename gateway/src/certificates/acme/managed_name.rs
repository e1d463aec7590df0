//! One name that gets its certificate by ACME: what it has, and what is to be done for it.

use std::time::{Duration, SystemTime};

use chrono::Utc;
use evenkeel_config::Certificate;
use tokio::time::Instant;

use super::backoff::{Backoff, Backoffs};
use super::issued::Issued;
use super::renewal::{MIN_CHECK_INTERVAL, Schedule, life_of, time_by_life};
use super::storage::Storage;
use crate::certificates::status::{AcmeState, AcmeStatus, CertificateStatus, Validity, rfc_3339};

/// How often storage is read for a name that needs a certificate, which another gateway may have got.
const READ_INTERVAL: Duration = Duration::from_secs(2);
/// How often it is read for any other name, which a gateway with another clock may have renewed.
const IDLE_READ_INTERVAL: Duration = Duration::from_secs(30);
/// Bounds on the wait after a certificate that is due for renewal on arrival. Let's Encrypt allows five
/// for the same name in a week.
const MIN_REORDER_PAUSE: Duration = Duration::from_secs(3_600);
const MAX_REORDER_PAUSE: Duration = Duration::from_secs(2 * 86_400);

#[derive(Default)]
pub struct ManagedName {
    pub issued: Option<Issued>,
    /// Whether `issued` is from the present CA. Another CA's serves until it is replaced.
    is_from_this_ca: bool,
    /// It may be that of an earlier certificate, until the CA has been asked about `issued`.
    pub schedule: Schedule,
    /// When this gateway last asked the CA about `issued`. Gateways whose clocks disagree would otherwise
    /// keep finding each other's checks overdue.
    pub checked_at: Option<Instant>,
    pub backoff: Backoff,
    /// The orders in a row that have failed, whoever was at fault. The name with the fewest goes first.
    pub attempts: u32,
    /// Whether a read of its files has succeeded under the present settings.
    pub is_loaded: bool,
    read_at: Option<Instant>,
    /// Why the last read failed. Nothing is ordered meanwhile.
    read_error: Option<String>,
}

/// What storage has for one name.
pub struct Stored {
    issued: Option<Issued>,
    schedule: Option<Schedule>,
    backoff: Backoff,
}

impl Stored {
    /// `known` is the certificate that the name has, which is seldom worth parsing again.
    pub async fn read(
        storage: &Storage,
        backoffs: &Backoffs,
        name: &str,
        known: Option<Issued>,
    ) -> anyhow::Result<Self> {
        let backoff = backoffs.by_name.get(name).cloned().unwrap_or_default();
        let issued = storage.certificate_pem(name).await?.and_then(|pem| {
            known.filter(|known| known.pem == pem).or_else(|| Issued::parse(name, pem).ok())
        });
        let schedule = if issued.is_some() { storage.schedule(name).await? } else { None };
        Ok(Self { issued, schedule, backoff })
    }
}

/// Fails if storage has lost both the account and the certificate that it had, as it seems to when a
/// mount is lost. Each gateway would otherwise start afresh on its own disk, and spend the CA's allowance
/// on challenges that the others cannot answer. Storage that was really wiped is used again once
/// the certificate has only a tenth of its life left.
pub async fn check_not_lost(
    storage: &Storage,
    stored: &Stored,
    had: &Certificate,
) -> anyhow::Result<()> {
    let is_urgent = Utc::now().timestamp() >= had.expires - (had.expires - had.begins) / 10;
    anyhow::ensure!(
        stored.issued.is_some() || is_urgent || storage.account().await?.is_some(),
        "`acme.storage` has lost its account and this certificate; mount it again, or restart to begin afresh"
    );
    Ok(())
}

/// Whether a certificate is to be renewed, going by its lifetime alone.
fn is_due(certificate: &Certificate) -> bool {
    Utc::now().timestamp() >= time_by_life(&life_of(certificate))
}

impl ManagedName {
    /// Forgets all that concerns the last CA, but goes on serving its certificate.
    pub fn change_ca(&mut self) {
        *self = Self { issued: self.issued.take(), ..Self::default() };
    }

    pub fn certificate(&self) -> Option<&Certificate> {
        self.issued.as_ref().map(|issued| &issued.certificate)
    }

    /// Serves `issued` until the present CA's certificate is known, unless the name has one already.
    pub fn stand_in(&mut self, issued: Issued) {
        self.issued.get_or_insert(issued);
    }

    pub fn needs_certificate(&self) -> bool {
        self.renewal_time().is_none_or(|time| Utc::now().timestamp() >= time)
    }

    pub fn certificate_from_this_ca(&self) -> Option<&Certificate> {
        self.certificate().filter(|_| self.is_from_this_ca)
    }

    /// `None` without a certificate from the present CA.
    fn renewal_time(&self) -> Option<i64> {
        let certificate = self.certificate_from_this_ca()?;
        let advised = self.own_schedule().and_then(|schedule| schedule.renew_at);
        Some(advised.unwrap_or_else(|| time_by_life(&life_of(certificate))))
    }

    fn own_schedule(&self) -> Option<&Schedule> {
        let id = self.issued.as_ref()?.id.as_ref()?;
        (*id == self.schedule.certificate).then_some(&self.schedule)
    }

    /// Whether the CA is to be asked for renewal information.
    pub fn is_to_be_checked(&self) -> bool {
        self.issued.as_ref().is_some_and(|issued| issued.id.is_some())
            && self.read_error.is_none()
            && !self.needs_certificate()
            && self.checked_at.is_none_or(|at| at.elapsed() >= MIN_CHECK_INTERVAL)
            && self.own_schedule().is_none_or(|own| own.is_check_due(Utc::now().timestamp()))
    }

    pub fn is_to_be_read(&self) -> bool {
        let is_waiting =
            self.needs_certificate() || self.is_to_be_checked() || self.read_error.is_some();
        let interval = if is_waiting { READ_INTERVAL } else { IDLE_READ_INTERVAL };
        self.read_at.is_none_or(|at| at.elapsed() >= interval)
    }

    pub fn is_to_be_ordered(&self, now: SystemTime) -> bool {
        self.is_loaded
            && self.read_error.is_none()
            && self.needs_certificate()
            && self.backoff.is_over(now)
    }

    pub fn error(&self) -> Option<&String> {
        self.read_error.as_ref().or(self.backoff.error.as_ref())
    }

    /// `wait_of_all` is what is left of the wait that holds for every name.
    pub fn status(&self, name: &str, wait_of_all: Option<Duration>) -> CertificateStatus {
        let now = Utc::now().timestamp();
        let current = self.certificate().filter(|_| !self.needs_certificate());
        let wait = self.backoff.wait(SystemTime::now()).max(wait_of_all);
        let end_of_wait = wait.map(|wait| now.saturating_add_unsigned(wait.as_secs() + 1));
        let state = match (self.error(), current) {
            (Some(_), _) => AcmeState::Failing,
            (None, Some(_)) => AcmeState::Issued,
            (None, None) => AcmeState::Ordering,
        };
        let validity = match self.certificate().map(|own| Validity::of(own, now)) {
            None => Validity::Missing,
            // A short-lived certificate is always near its expiry, which matters only once it is due.
            Some(Validity::Expiring) if current.is_some() => Validity::Valid,
            Some(validity) => validity,
        };
        let next_order_at = current.and(self.renewal_time()).or(end_of_wait).and_then(rfc_3339);
        CertificateStatus {
            names: vec![name.to_owned()],
            validity,
            expires_at: self.certificate().and_then(|own| rfc_3339(own.expires)),
            file: None,
            acme: Some(AcmeStatus { state, next_order_at }),
            error: self.error().cloned(),
        }
    }

    /// Takes what storage has for the name, or why it cannot be read.
    pub fn take_stored(&mut self, name: &str, stored: Result<Stored, String>) {
        self.read_at = Some(Instant::now());
        let Stored { issued, schedule, backoff } = match stored {
            Ok(stored) => stored,
            Err(error) => {
                if self.read_error.as_ref() != Some(&error) {
                    tracing::warn!(name, "ACME waits for its storage: {error}");
                }
                self.read_error = Some(error);
                return;
            }
        };
        self.read_error = None;
        let was_loaded = std::mem::replace(&mut self.is_loaded, true);
        if !was_loaded {
            self.backoff = backoff.clone();
        }
        if self.backoff.join_wait(&backoff, SystemTime::now()) {
            self.backoff.failures = backoff.failures;
            self.backoff.error = backoff.error;
        } else if self.backoff.error.is_none() {
            self.backoff.error = backoff.error;
        }
        let own = self.issued.as_ref().filter(|_| self.is_from_this_ca);
        if let Some(stored) = issued.filter(|stored| own.is_none_or(|own| stored.supersedes(own))) {
            let warning = stored.certificate.validity_warning(Utc::now().timestamp());
            if let Some(warning) = warning.filter(|_| is_due(&stored.certificate)) {
                tracing::warn!(name, "{warning}");
            }
            if was_loaded {
                tracing::info!(name, "serving the certificate that has appeared in `acme.storage`");
            }
            self.serve(stored);
        }
        if let Some(schedule) = schedule {
            self.schedule = schedule;
        }
        if !self.needs_certificate() {
            self.backoff = Backoff::default();
            self.attempts = 0;
        }
    }

    /// Takes the result of an order that succeeded.
    pub fn take_issued(&mut self, name: &str, issued: Issued) {
        let certificate = &issued.certificate;
        tracing::info!(name, "serving a new certificate from ACME");
        self.backoff = Backoff::default();
        if is_due(certificate) {
            tracing::warn!(
                name,
                "the new certificate is due for renewal already; is the clock right?"
            );
            let left = u64::try_from(certificate.expires - Utc::now().timestamp());
            let pause = left.map_or(MAX_REORDER_PAUSE, |left| Duration::from_secs(left / 2));
            self.backoff.hold(pause.clamp(MIN_REORDER_PAUSE, MAX_REORDER_PAUSE), SystemTime::now());
        }
        self.serve(issued);
        self.attempts = 0;
    }

    fn serve(&mut self, issued: Issued) {
        self.issued = Some(issued);
        self.is_from_this_ca = true;
        self.checked_at = None;
    }
}
