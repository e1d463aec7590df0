//! One listener's certificates, and the choice among them.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use arc_swap::ArcSwap;
use evenkeel_config::{Certificate, CertificateFiles, ListenerTls, crypto_provider};
use parking_lot::Mutex;
use rustls::SupportedCipherSuite;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::acme::{ACME_PROTOCOL, Acme};

pub struct ListenerCertificates {
    files: Vec<(CertificateFiles, Mutex<Watched>)>,
    index: ArcSwap<Index>,
    pub acme_names: BTreeSet<String>,
    acme: Arc<Acme>,
    suites: Vec<SupportedCipherSuite>,
}

struct Watched {
    serving: Certificate,
    /// The stamps at the last look, and at the last read that succeeded.
    seen: Option<Stamps>,
    read: Option<Stamps>,
    error: Option<String>,
}

/// What any write or replacement changes, for the certificate's file and the key's. Links are followed, since
/// Kubernetes swaps one.
type Stamps = [Option<(u64, u64, i64, i64)>; 2];

/// In the order of the file.
type Keys = Vec<Arc<CertifiedKey>>;

struct Index {
    by_name: HashMap<String, Keys>,
    default: Keys,
}

impl Index {
    fn of(certificates: &[Certificate]) -> Self {
        let mut by_name: HashMap<String, Keys> = HashMap::new();
        for certificate in certificates {
            for name in &certificate.names {
                by_name.entry(name.clone()).or_default().push(certificate.key.clone());
            }
        }
        let like_the_first =
            certificates.iter().filter(|other| other.names == certificates[0].names);
        Self {
            by_name,
            default: like_the_first.map(|certificate| certificate.key.clone()).collect(),
        }
    }
}

impl ListenerCertificates {
    pub fn new(tls: &ListenerTls, acme: &Arc<Acme>) -> Self {
        let watched = |serving: &Certificate| {
            Mutex::new(Watched { serving: serving.clone(), seen: None, read: None, error: None })
        };
        Self {
            files: tls.certificates.iter().cloned().zip(tls.loaded.iter().map(watched)).collect(),
            index: ArcSwap::from_pointee(Index::of(&tls.loaded)),
            acme_names: tls.acme.iter().map(ToString::to_string).collect(),
            acme: acme.clone(),
            suites: crypto_provider().cipher_suites,
        }
    }

    /// Those from files.
    pub fn loaded(&self) -> Vec<Certificate> {
        self.files.iter().map(|(_, watched)| watched.lock().serving.clone()).collect()
    }

    pub fn errors(&self) -> Vec<String> {
        self.files.iter().filter_map(|(_, watched)| watched.lock().error.clone()).collect()
    }

    /// Reads each pair that has changed, once it has stayed the same between two calls: half of a chain is
    /// a valid file too. A read that fails is repeated at each call, since the cause may lie outside the
    /// files, as a lack of descriptors does. It blocks.
    pub fn refresh(&self) {
        let mut has_changed = false;
        for (files, watched) in &self.files {
            let stamp =
                |file: std::fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
            let stamps =
                Some([&files.cert, &files.key].map(|path| path.metadata().ok().map(stamp)));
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
                Err(_) => {}
            }
        }
        if has_changed {
            self.index.store(Arc::new(Index::of(&self.loaded())));
        }
    }
}

impl fmt::Debug for ListenerCertificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ListenerCertificates")
    }
}

impl ResolvesServerCert for ListenerCertificates {
    /// ACME's for the name, else a file's for the exact name, else a wildcard for its first label, else the
    /// default. Of several for one name, the first that the client can use.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let issued = |name: &String| self.acme.certificate(name).map(|certificate| certificate.key);
        if let Some(name) = self.acme_names.get(name) {
            if hello.alpn().is_some_and(|offered| offered.eq([ACME_PROTOCOL])) {
                return self.acme.challenge_certificate(name);
            } else if let Some(key) = issued(name) {
                return Some(key);
            }
        }
        let index = self.index.load();
        let Index { by_name, default } = &**index;
        let wildcard = || by_name.get(&format!("*.{}", name.split_once('.')?.1));
        let keys = by_name.get(name).or_else(wildcard).unwrap_or(default);
        let is_usable = |certified: &&Arc<CertifiedKey>| {
            let mut shared =
                self.suites.iter().filter(|own| hello.cipher_suites().contains(&own.suite()));
            certified.key.choose_scheme(hello.signature_schemes()).is_some()
                && shared
                    .any(|suite| suite.usable_for_signature_algorithm(certified.key.algorithm()))
        };
        keys.iter()
            .find(is_usable)
            .or(keys.first())
            .cloned()
            .or_else(|| self.acme_names.iter().find_map(issued))
    }
}
