//! A listener's `crl`: the lists of client certificates that their CAs have revoked.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use aws_lc_rs::digest::{Context, SHA256};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, RootCertStore};
use x509_parser::prelude::{CertificateRevocationList, X509Certificate};
use x509_parser::{parse_x509_certificate, parse_x509_crl};

use crate::diagnostics::error::ConfigError;
use crate::values::file_store::FileStore;
use crate::values::pem::{about, crypto_provider, read_pem, without_bom};

/// The file that `crl` names, with the CAs of `client_ca`.
#[derive(Clone, Debug)]
pub struct RevocationFile {
    pub path: PathBuf,
    pub(crate) authorities: Arc<[CertificateDer<'static>]>,
}

/// The lists of one version of the file.
#[derive(Clone, Debug)]
pub struct RevocationLists {
    /// `None` if every CA of `client_ca` has been revoked.
    verifier: Option<Arc<dyn ClientCertVerifier>>,
    /// A SHA-256 that differs when the lists do, or the CAs that they revoke. Session tickets carry it between gateways.
    pub digest: [u8; 32],
    /// When the first of the lists expires, in seconds since 1970.
    pub expires: i64,
}

/// One CA's list, with the bytes that it was parsed from.
struct List<'a> {
    der: &'a [u8],
    parsed: CertificateRevocationList<'a>,
}

impl RevocationFile {
    /// Reads the lists. A file that could let no client in, such as another CA's, is an error. It blocks.
    pub fn read(&self) -> Result<RevocationLists, ConfigError> {
        let content = read_pem(FileStore::working_directory(), &self.path)?;
        self.parse(&content).map_err(|problem| about(&self.path, problem))
    }

    fn parse(&self, content: &[u8]) -> Result<RevocationLists, String> {
        let der = as_der(content);
        let mut lists = split(&der).ok_or("expected revocation lists in PEM or DER")?;
        // The first list of a CA is the one that counts, and a new one may have been appended to the old.
        lists.reverse();
        lists.sort_by_key(|list| {
            Reverse((list.parsed.last_update().timestamp(), list.parsed.crl_number().cloned()))
        });
        let authorities: Vec<_> = self
            .authorities
            .iter()
            .filter_map(|der| Some(parse_x509_certificate(der).ok()?.1))
            .collect();
        check_issuers(&lists, &authorities)?;

        // The verifier takes every CA of `client_ca` on trust, so one that is revoked must be left out.
        let mut roots = RootCertStore::empty();
        let mut revoked = BTreeSet::new();
        for (ca, is_revoked) in self.authorities.iter().zip(revoked_among(&authorities, &lists)) {
            if is_revoked {
                revoked.insert(&**ca);
            } else {
                roots.add_parsable_certificates([ca.clone()]);
            }
        }
        let verifier = if roots.is_empty() { None } else { Some(verifier(roots, &lists)?) };

        let mut hasher = Context::new(&SHA256);
        hasher.update(&der);
        revoked.iter().for_each(|ca| hasher.update(ca));
        let hash = hasher.finish();
        let digest = std::array::from_fn(|at| hash.as_ref()[at]);
        Ok(RevocationLists { verifier, digest, expires: first_expiry(&lists) })
    }
}

impl RevocationLists {
    /// Verifies a client's chain. As in nginx, each of its certificates needs a list from its issuer that has
    /// not expired.
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verifier = self.verifier.as_ref().ok_or(CertificateError::Revoked)?;
        verifier.verify_client_cert(leaf, intermediates, now)
    }

    /// Says so if a list has expired at `now`, which is in seconds since 1970.
    pub fn expiry_warning(&self, now: i64) -> Option<&'static str> {
        (now >= self.expires)
            .then_some("a revocation list has expired, so its CA's clients are refused")
    }
}

/// The lists of a file one after another, in DER.
fn as_der(content: &[u8]) -> Vec<u8> {
    let sections = CertificateRevocationListDer::pem_slice_iter(without_bom(content));
    match sections.collect::<Result<Vec<_>, _>>() {
        Ok(lists) if !lists.is_empty() => {
            lists.iter().flat_map(|list| list.iter().copied()).collect()
        }
        _ => content.into(),
    }
}

/// `None` unless `der` is one or more whole lists.
fn split(mut der: &[u8]) -> Option<Vec<List<'_>>> {
    let mut lists = Vec::new();
    while lists.is_empty() || !der.is_empty() {
        let (rest, parsed) = parse_x509_crl(der).ok()?;
        lists.push(List { der: &der[..der.len() - rest.len()], parsed });
        der = rest;
    }
    Some(lists)
}

/// The list of an intermediate CA that is not in `client_ca` can only be checked once a client shows that CA.
fn check_issuers(lists: &[List<'_>], authorities: &[X509Certificate<'_>]) -> Result<(), String> {
    let is_known = |list: &&List<'_>| authorities.iter().any(|ca| list.is_named_for(ca));
    let known: Vec<_> = lists.iter().filter(is_known).collect();
    if known.is_empty() {
        return Err("has no list from a CA of `client_ca`".into());
    }
    match known.iter().find(|list| !authorities.iter().any(|ca| list.is_signed_by(ca))) {
        Some(list) => Err(format!("the list of {} is not signed by that CA", list.parsed.issuer())),
        None => Ok(()),
    }
}

/// For each CA, whether it or a CA above it has been revoked.
fn revoked_among(authorities: &[X509Certificate<'_>], lists: &[List<'_>]) -> Vec<bool> {
    let mut revoked: Vec<_> =
        authorities.iter().map(|ca| lists.iter().any(|list| list.revokes(ca))).collect();
    loop {
        let is_orphan = |index: &usize| {
            let name = authorities[*index].issuer().as_raw();
            let issuers = authorities.iter().zip(&revoked);
            let mut issuers = issuers.filter(|(ca, _)| ca.subject().as_raw() == name).peekable();
            !revoked[*index]
                && issuers.peek().is_some()
                && issuers.all(|(_, is_revoked)| *is_revoked)
        };
        let Some(orphan) = (0..authorities.len()).find(is_orphan) else { return revoked };
        revoked[orphan] = true;
    }
}

fn verifier(
    roots: RootCertStore,
    lists: &[List<'_>],
) -> Result<Arc<dyn ClientCertVerifier>, String> {
    if lists.iter().any(|list| list.parsed.extensions().is_empty()) {
        return Err(
            "has a list of version 1; with OpenSSL, set `crlnumber` to get version 2".into()
        );
    }
    WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider().into())
        .with_crls(lists.iter().map(|list| list.der.to_vec().into()))
        .enforce_revocation_expiration()
        .build()
        .map_err(|error| format!("has a list that cannot be used: {error}"))
}

/// Only the first list of each CA counts.
fn first_expiry(lists: &[List<'_>]) -> i64 {
    let mut issuers = HashSet::new();
    let counted = lists.iter().filter(|list| issuers.insert(list.parsed.issuer().as_raw()));
    counted
        .filter_map(|list| Some(list.parsed.next_update()?.timestamp()))
        .min()
        .unwrap_or(i64::MAX)
}

impl List<'_> {
    fn is_named_for(&self, ca: &X509Certificate<'_>) -> bool {
        self.parsed.issuer().as_raw() == ca.subject().as_raw()
    }

    fn is_signed_by(&self, ca: &X509Certificate<'_>) -> bool {
        let key = &ca.public_key().subject_public_key.data;
        let signed = self.parsed.tbs_cert_list.as_ref();
        let signature = &self.parsed.signature_value.data;
        let algorithms = crypto_provider().signature_verification_algorithms.all;
        self.is_named_for(ca)
            && algorithms.iter().any(|own| own.verify_signature(key, signed, signature).is_ok())
    }

    fn revokes(&self, certificate: &X509Certificate<'_>) -> bool {
        self.parsed.issuer().as_raw() == certificate.issuer().as_raw()
            && self
                .parsed
                .iter_revoked_certificates()
                .any(|own| *own.serial() == certificate.serial)
    }
}
