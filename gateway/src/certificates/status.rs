//! What the admin API says of a certificate.

use std::path::Path;

use chrono::{DateTime, SecondsFormat};
use evenkeel_config::Certificate;
use serde::{Deserialize, Serialize};

/// A certificate from a file, or a name that gets one by ACME. Times are in RFC 3339.
#[derive(Serialize, Deserialize)]
pub struct CertificateStatus {
    pub names: Vec<String>,
    pub validity: Validity,
    /// `None` until ACME has got the first certificate.
    pub expires_at: Option<String>,
    /// Exactly one of `file` and `acme` is set.
    pub file: Option<String>,
    pub acme: Option<AcmeStatus>,
    /// Why the last order failed, or why the changed files cannot be used.
    pub error: Option<String>,
}

/// Whether clients accept a certificate at present. The worst comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Validity {
    Expired,
    Missing,
    NotYetValid,
    Expiring,
    Valid,
}

#[derive(Serialize, Deserialize)]
pub struct AcmeStatus {
    pub state: AcmeState,
    /// When the next order is due; `None` if it is under way, or only waits for its turn.
    pub next_order_at: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AcmeState {
    Issued,
    Ordering,
    Failing,
}

impl CertificateStatus {
    /// `now` is in seconds since 1970.
    pub(super) fn of_file(
        path: &Path,
        certificate: &Certificate,
        error: Option<String>,
        now: i64,
    ) -> Self {
        Self {
            names: certificate.names.to_vec(),
            validity: Validity::of(certificate, now),
            expires_at: rfc_3339(certificate.expires),
            file: Some(path.display().to_string()),
            acme: None,
            error,
        }
    }
}

impl Validity {
    pub(super) fn of(certificate: &Certificate, now: i64) -> Self {
        if now > certificate.expires {
            Self::Expired
        } else if now < certificate.begins {
            Self::NotYetValid
        } else if certificate.validity_warning(now).is_some() {
            Self::Expiring
        } else {
            Self::Valid
        }
    }
}

/// Formats a time in seconds since 1970.
pub(super) fn rfc_3339(seconds: i64) -> Option<String> {
    Some(DateTime::from_timestamp(seconds, 0)?.to_rfc3339_opts(SecondsFormat::Secs, true))
}
