//! One listener's certificates, and the choice among them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use chrono::Utc;
use evenkeel_config::{
    Certificate, CertificateFiles, CertificateNames, ListenerTls, crypto_provider,
};
use parking_lot::Mutex;
use rustls::SupportedCipherSuite;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::acme::{ACME_PROTOCOL, Acme};
use super::file_stamp::{FileStamp, stamp_of};
use super::revocations::Revocations;
use super::status::CertificateStatus;

pub struct ListenerCertificates {
    files: Vec<(CertificateFiles, Mutex<Watched>)>,
    /// The certificates came with the configuration, and no file on disk has them.
    is_held: bool,
    index: ArcSwap<Index>,
    pub acme_names: BTreeSet<String>,
    /// The lists of revoked client certificates, whose file is watched along with the others.
    pub revocations: Option<Arc<Revocations>>,
    acme: Arc<Acme>,
    suites: Vec<SupportedCipherSuite>,
}

struct Watched {
    serving: Certificate,
    /// The stamps at the last look, and at the last read that succeeded.
    seen: Option<Stamps>,
    read: Option<Stamps>,
    error: Option<String>,
    /// What the log was last told about the validity of `serving`.
    validity_warning: Option<String>,
}

/// The stamps of the certificate's file and of the key's.
type Stamps = [FileStamp; 2];

/// The certificates from files, in the order of the configuration.
struct Index {
    certificates: Vec<Certificate>,
    names: CertificateNames,
    /// The certificates for any name, or else the first one and the others that could take its place.
    default: Vec<Certificate>,
}

impl Index {
    fn of(files: &[CertificateFiles], certificates: Vec<Certificate>) -> Self {
        let names = CertificateNames::new(files, &certificates, &[]);
        let is_like_the_first = |&other: &usize| {
            let own_names = &certificates[other].names;
            files[other].host == files[0].host
                && (files[0].host.is_some()
                    || certificates[0]
                        .names
                        .first()
                        .map_or(own_names.is_empty(), |name| own_names.contains(name)))
        };
        let default = match names.for_any_name() {
            [] => (0..files.len()).filter(is_like_the_first).collect(),
            any => any.to_vec(),
        };
        let default = default.into_iter().map(|entry| certificates[entry].clone()).collect();
        Self { certificates, names, default }
    }
}

impl ListenerCertificates {
    pub fn new(tls: &ListenerTls, acme: &Arc<Acme>, revocations: Option<Arc<Revocations>>) -> Self {
        let watched = |serving: &Certificate| {
            Mutex::new(Watched {
                serving: serving.clone(),
                seen: None,
                read: None,
                error: None,
                validity_warning: None,
            })
        };
        Self {
            files: tls.certificates.iter().cloned().zip(tls.loaded.iter().map(watched)).collect(),
            is_held: tls.is_held,
            index: ArcSwap::from_pointee(Index::of(&tls.certificates, tls.loaded.clone())),
            acme_names: tls.acme.iter().map(ToString::to_string).collect(),
            revocations,
            acme: acme.clone(),
            suites: crypto_provider().cipher_suites,
        }
    }

    /// Those from files.
    pub fn loaded(&self) -> Vec<Certificate> {
        self.files.iter().map(|(_, watched)| watched.lock().serving.clone()).collect()
    }

    /// A sentence for each file that cannot be used.
    pub fn errors(&self) -> Vec<String> {
        let errors = self.files.iter().filter_map(|(_, watched)| watched.lock().error.clone());
        let errors = errors.map(|error| format!("The old certificate stays in use: {error}"));
        errors.chain(self.revocations.iter().flat_map(|own| own.errors())).collect()
    }

    pub fn file_statuses(&self) -> Vec<CertificateStatus> {
        let now = Utc::now().timestamp();
        let status = |(files, watched): &(CertificateFiles, Mutex<Watched>)| {
            let watched = watched.lock();
            CertificateStatus::of_file(&files.cert, &watched.serving, watched.error.clone(), now)
        };
        self.files.iter().map(status).collect()
    }

    /// Reads each pair that has changed, once it has stayed the same between two calls: half of a chain is
    /// a valid file too. A read that fails is repeated at each call, since the cause may lie outside the
    /// files, as a lack of descriptors does. It blocks.
    pub fn refresh(&self) {
        if self.is_held {
            return self.log_validity();
        }
        let mut has_changed = false;
        for (files, watched) in &self.files {
            let stamps = Some([&files.cert, &files.key].map(|path| stamp_of(path)));
            let is_quiet = std::mem::replace(&mut watched.lock().seen, stamps) == stamps;
            if !is_quiet || watched.lock().read == stamps {
                continue;
            }
            let (read, mut watched) = (files.read(), watched.lock());
            let error = read.as_ref().err().map(ToString::to_string);
            let is_new_error = error != watched.error;
            watched.read = stamps.filter(|_| error.is_none());
            watched.error = error;
            match read {
                Ok(new) if new.key.cert == watched.serving.key.cert => {}
                Ok(new) => {
                    tracing::info!(file = %files.cert.display(), "serving a new certificate");
                    (watched.serving, has_changed) = (new, true);
                }
                Err(error) if is_new_error => {
                    tracing::warn!("the old certificate stays in use: {error}")
                }
                Err(error) => tracing::debug!("the certificate is still unusable: {error}"),
            }
        }
        if has_changed {
            let files: Vec<_> = self.files.iter().map(|(files, _)| files.clone()).collect();
            self.index.store(Arc::new(Index::of(&files, self.loaded())));
        }
        self.log_validity();
        if let Some(revocations) = &self.revocations {
            revocations.refresh();
        }
    }

    /// A line for each file whose certificate is not valid at present.
    pub fn invalid_files(&self) -> Vec<String> {
        let now = Utc::now().timestamp();
        let line = |(files, watched): &(CertificateFiles, Mutex<Watched>)| {
            let serving = &watched.lock().serving;
            let warning = serving.validity_warning(now).filter(|_| !serving.is_valid_at(now))?;
            Some(format!("{}: {warning}", files.cert.display()))
        };
        self.files.iter().filter_map(line).collect()
    }

    /// Whether the client offers a signature scheme and a cipher suite that go with the key.
    fn is_usable(&self, certified: &CertifiedKey, hello: &ClientHello<'_>) -> bool {
        let mut shared =
            self.suites.iter().filter(|own| hello.cipher_suites().contains(&own.suite()));
        certified.key.choose_scheme(hello.signature_schemes()).is_some()
            && shared.any(|suite| suite.usable_for_signature_algorithm(certified.key.algorithm()))
    }

    /// Warns once when a certificate nears its expiry, and once when it expires.
    fn log_validity(&self) {
        let now = Utc::now().timestamp();
        for (files, watched) in &self.files {
            let mut watched = watched.lock();
            let warning = watched.serving.validity_warning(now);
            if let Some(text) = &warning
                && warning != watched.validity_warning
            {
                tracing::warn!("{}: {text}", files.cert.display());
            }
            watched.validity_warning = warning;
        }
    }
}

impl fmt::Debug for ListenerCertificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ListenerCertificates")
    }
}

impl ResolvesServerCert for ListenerCertificates {
    /// The candidates are ACME's certificate for the name, and then the files that the name
    /// falls under. Without any, they are the default ones. The first that is valid and that the client
    /// can use is served.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let is_from_acme = self.acme_names.contains(name);
        if !self.acme_names.is_empty()
            && hello.alpn().is_some_and(|offered| offered.eq([ACME_PROTOCOL]))
        {
            // The name may be one that so far only another gateway's configuration has.
            return self.acme.challenges.certificate(name);
        }
        let issued = if is_from_acme { self.acme.certificate(name) } else { None };
        let index = self.index.load();
        let of_files = index.names.candidates(name).filter_map(|own| index.certificates.get(own));
        let named = issued.iter().chain(of_files);

        let now = Utc::now().timestamp();
        let rank = |certificate: &&Certificate| {
            (!self.is_usable(&certificate.key, &hello), !certificate.is_valid_at(now))
        };
        if let Some(best) = named.min_by_key(rank).or_else(|| index.default.iter().min_by_key(rank))
        {
            return Some(best.key.clone());
        }
        let mut all_issued = self.acme_names.iter().filter_map(|name| self.acme.certificate(name));
        let valid = all_issued.clone().find(|certificate| certificate.is_valid_at(now));
        valid.or_else(|| all_issued.next()).map(|certificate| certificate.key)
    }
}
