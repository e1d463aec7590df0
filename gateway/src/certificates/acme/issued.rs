//! A certificate that has come by ACME.

use std::path::Path;

use evenkeel_config::Certificate;
use instant_acme::CertificateIdentifier;

/// A chain and its key, ready to serve and as they are stored.
#[derive(Clone)]
pub struct Issued {
    pub certificate: Certificate,
    pub pem: String,
    /// What the CA knows it by in renewal information. `None` if it does not name its issuer's key.
    pub id: Option<String>,
}

impl Issued {
    /// Fails unless `pem` holds a chain and its key. `name` is for errors.
    pub fn parse(name: &str, pem: String) -> anyhow::Result<Self> {
        let certificate = Certificate::from_pem(Path::new(name), pem.as_bytes())?;
        let id = identifier_of(&certificate).map(|id| id.to_string());
        Ok(Self { certificate, pem, id })
    }

    /// The same as `id`, for an order that replaces this certificate.
    pub fn identifier(&self) -> Option<CertificateIdentifier<'static>> {
        identifier_of(&self.certificate)
    }

    /// Whether it is another certificate than `other`, and no older. A CA can issue two in one second.
    pub fn supersedes(&self, other: &Self) -> bool {
        let (own, other) = (&self.certificate, &other.certificate);
        own.key.cert.first() != other.key.cert.first() && !other.is_newer_than(own)
    }
}

fn identifier_of(certificate: &Certificate) -> Option<CertificateIdentifier<'static>> {
    let leaf = certificate.key.cert.first()?;
    CertificateIdentifier::try_from(leaf).ok().map(CertificateIdentifier::into_owned)
}
