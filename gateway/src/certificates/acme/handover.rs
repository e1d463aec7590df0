//! What one process tells the next in an upgrade. Storage has the same, unless it is down or the old process
//! is of an earlier release.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::Acme;
use super::issued::Issued;
use super::managed_name::ManagedName;

/// A wait that outlasts a process.
#[derive(Serialize, Deserialize)]
pub struct Wait {
    directory: String,
    name: String,
    left: Duration,
    error: Option<String>,
}

/// Each name's chain and key, in PEM.
#[derive(Default, Serialize, Deserialize)]
pub struct CertificateHandover(BTreeMap<String, String>);

impl Acme {
    pub fn hand_over_certificates(&self) -> CertificateHandover {
        let pem = |(name, own): (&String, &ManagedName)| {
            Some((name.clone(), own.issued.as_ref()?.pem.clone()))
        };
        CertificateHandover(self.state.lock().names.iter().filter_map(pem).collect())
    }

    /// Serves the old process's certificates for the names that have got none from storage.
    pub fn take_over_certificates(&self, handover: CertificateHandover) {
        for (name, pem) in handover.0 {
            if self.certificate(&name).is_none()
                && let Ok(issued) = Issued::parse(&name, pem)
                && let Some(own) = self.state.lock().names.get_mut(&name)
            {
                own.stand_in(issued);
            }
        }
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

    pub fn resume_waits(self: &Arc<Self>, waits: Vec<Wait>) {
        let Some(settings) = self.state.lock().settings.clone().filter(|_| !waits.is_empty())
        else {
            return;
        };
        let mut names = Vec::new();
        for wait in waits.into_iter().filter(|wait| wait.directory == settings.directory()) {
            if let Some(own) = self.state.lock().names.get_mut(&wait.name)
                && own.needs_certificate()
            {
                own.backoff.hold(wait.left, SystemTime::now());
                own.backoff.error = wait.error;
                names.push(wait.name);
            }
        }
        let (acme, disk) = (self.clone(), self.state.lock().disk.clone());
        tokio::spawn(async move {
            if let Ok(Some(lease)) = acme.contender.try_take(&settings, &disk).await {
                let _ = lease.hold_during(acme.save_backoffs(&settings, &disk, &names)).await;
            }
        });
    }
}
