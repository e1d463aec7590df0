//! The work with the CA: which name is next, doing its work under the lease, and recording the result.

use std::time::SystemTime;

use chrono::Utc;
use evenkeel_config::{AcmeConfig, Config};
use tokio::time::Instant;

use super::backoff::Backoff;
use super::disk::Disk;
use super::failure::{Failure, Scope};
use super::issued::Issued;
use super::order::Order;
use super::renewal::{Answer, Schedule, life_of};
use super::storage::Storage;
use super::{Acme, State};
use crate::certificates::status::rfc_3339;

/// The next piece of work, for one name.
struct Job {
    name: String,
    kind: JobKind,
}

enum JobKind {
    /// `failures` is how often in a row the name has failed through its own fault.
    Order { failures: u32 },
    /// Ask for renewal information.
    Check { issued: Issued, schedule: Schedule },
}

impl Acme {
    /// Takes up what other gateways have stored, and does the next piece of work with the CA. Returns false
    /// if there is none, or if another gateway holds the lease.
    pub async fn work_once(&self, config: &Config) -> bool {
        self.read_storage(|_, own| own.is_to_be_read()).await;
        let (Some(job), Some(settings)) = (self.next_job(config), &config.acme) else {
            return false;
        };
        let disk = self.state.lock().disk.clone();
        let work = async {
            // Another gateway may have done the job, or failed at it, since the last read.
            self.read_storage(|name, _| name == job.name).await;
            if let Some(job) = self.next_job(config).filter(|next| next.name == job.name) {
                self.run(job, config, settings, &disk).await;
            }
        };
        let held = match self.contender.try_take(settings, &disk).await {
            Ok(Some(lease)) => lease.hold_during(work).await,
            Ok(None) => return false,
            Err(error) => Err(error),
        };
        if let Err(error) = held {
            let failure = Failure::of_storage(&error);
            self.change(settings, |state| match job.kind {
                JobKind::Order { .. } => state.record_order(&job.name, Err(failure)),
                JobKind::Check { .. } => state.record_check(&job.name, Err(failure)),
            });
        }
        true
    }

    fn next_job(&self, config: &Config) -> Option<Job> {
        let (state, now) = (self.state.lock(), SystemTime::now());
        // A reload may have given the names, and not yet the listeners that answer their challenges.
        if state.settings != config.acme || !state.all_names.as_ref()?.is_over(now) {
            return None;
        }
        let job = state.next_order(now).or_else(|| state.next_check(now))?;
        config.acme_names().iter().any(|served| served.as_str() == job.name).then_some(job)
    }

    async fn run(&self, job: Job, config: &Config, settings: &AcmeConfig, disk: &Disk) {
        let Job { name, kind } = job;
        match kind {
            JobKind::Order { failures } => {
                let by_http = is_by_http(config, failures);
                let result = Order::new(settings, disk, &name, by_http).run().await;
                self.change(settings, |state| state.record_order(&name, result));
                self.save_backoffs(settings, disk, &[name]).await;
            }
            JobKind::Check { issued, schedule } => {
                let result = self.check(settings, disk, &name, &issued, schedule).await;
                self.change(settings, |state| state.record_check(&name, result));
            }
        }
    }

    /// Asks the CA when to renew `issued`, and stores what follows from the answer.
    async fn check(
        &self,
        settings: &AcmeConfig,
        disk: &Disk,
        name: &str,
        issued: &Issued,
        mut schedule: Schedule,
    ) -> Result<(), Failure> {
        let Some(id) = &issued.id else { return Ok(()) };
        let (answer, before) = (Answer::fetch(settings, name, id).await, schedule.renew_at);
        schedule.update(id, &life_of(&issued.certificate), &answer, Utc::now().timestamp());
        if let Some(time) =
            schedule.renew_at.filter(|&time| Some(time) != before).and_then(rfc_3339)
        {
            tracing::info!(
                name,
                "by the CA's renewal information, the certificate is renewed at {time}"
            );
        }
        self.change_name(settings, name, |own| {
            own.schedule = schedule.clone();
            own.checked_at = Some(Instant::now());
        });
        let save =
            async { Storage::open(settings, disk).await?.save_schedule(name, &schedule).await };
        save.await.map_err(|error| Failure::of_storage(&error))?;
        answer.window.map(drop)
    }

    /// Stores the waits of `names`, and the one for all names. The caller holds the lease.
    pub(super) async fn save_backoffs(&self, settings: &AcmeConfig, disk: &Disk, names: &[String]) {
        let save = async {
            let storage = Storage::open(settings, disk).await?;
            let mut backoffs = storage.backoffs().await?;
            self.change(settings, |state| {
                backoffs.all_names = state.all_names.clone().unwrap_or_default();
                for name in names {
                    let own = state.names.get(name).map(|own| own.backoff.clone());
                    backoffs.by_name.insert(name.clone(), own.unwrap_or_default());
                }
                backoffs.prune(|name| state.names.contains_key(name), SystemTime::now());
            });
            storage.save_backoffs(backoffs).await
        };
        if let Err(error) = save.await {
            tracing::warn!(
                "ACME's waits will not reach other gateways, or survive a restart: {error:#}"
            );
        }
    }
}

impl State {
    fn next_order(&self, now: SystemTime) -> Option<Job> {
        let ready = self.names.iter().filter(|(_, own)| own.is_to_be_ordered(now));
        let (name, own) = ready.min_by_key(|(_, own)| own.attempts)?;
        Some(Job { name: name.clone(), kind: JobKind::Order { failures: own.backoff.failures } })
    }

    fn next_check(&self, now: SystemTime) -> Option<Job> {
        if !self.checks.is_over(now) {
            return None;
        }
        let (name, own) = self.names.iter().find(|(_, own)| own.is_to_be_checked())?;
        let kind = JobKind::Check { issued: own.issued.clone()?, schedule: own.schedule.clone() };
        Some(Job { name: name.clone(), kind })
    }

    /// A failed check is no failure of the name, which is still renewed in time.
    fn record_check(&mut self, name: &str, result: Result<(), Failure>) {
        if let Err(failure) = &result {
            tracing::warn!(name, "cannot get ACME's renewal information: {}", failure.error);
        }
        match result {
            Err(failure) if failure.scope == Scope::AllNames => {
                self.checks.record(&failure, 1.0, SystemTime::now());
            }
            _ => self.checks = Backoff::default(),
        }
    }

    fn record_order(&mut self, name: &str, result: Result<Issued, Failure>) {
        let Some(own) = self.names.get_mut(name) else { return };
        let all_names = self.all_names.get_or_insert_default();
        let failure = match result {
            Ok(issued) => {
                *all_names = Backoff::default();
                return own.take_issued(name, issued);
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
}

/// Whether to use HTTP-01, and not TLS-ALPN-01. Port 80 also works behind a proxy that ends TLS, so it comes
/// first. After each failure the other challenge is tried.
fn is_by_http(config: &Config, failures: u32) -> bool {
    let serving_http = config.listeners.iter().filter(|listener| listener.serves_http());
    let mut plain = serving_http.filter(|listener| listener.tls.is_none()).peekable();
    plain.peek().is_some()
        && plain.any(|listener| listener.address.port() == 80) == failures.is_multiple_of(2)
}
