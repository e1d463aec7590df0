//! The CAs in a pool's `tls.ca`. Pools whose files have the same content share one parsed copy.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pingora_core::utils::tls::{WrappedX509, parse_x509};
use rustls::RootCertStore;

use crate::diagnostics::error::ConfigError;
use crate::values::digest::{Digest, ListDigest, sha256};
use crate::values::file_store::FileStore;
use crate::values::pem::{about, parse_chain, read_pem};

/// The bundles that some configuration still holds, by the SHA-256 of their files.
static IN_USE: Mutex<BTreeMap<Digest, Weak<CaBundle>>> = Mutex::new(BTreeMap::new());

/// The certificates of one CA file, in the form that each driver takes.
pub struct CaBundle {
    pub for_pingora: Arc<[WrappedX509]>,
    pub roots: Arc<RootCertStore>,
    /// A digest of the certificates, without the file's comments.
    pub(crate) fingerprint: Digest,
}

impl CaBundle {
    /// Reads the file each time, so that a change is seen, but parses only content that is not in use yet.
    pub(crate) fn read(store: FileStore<'_>, name: &Path) -> Result<Arc<Self>, ConfigError> {
        let pem = read_pem(store, name)?;
        let content = sha256(&pem);
        let mut in_use = IN_USE.lock();
        if let Some(bundle) = in_use.get(&content).and_then(Weak::upgrade) {
            return Ok(bundle);
        }
        let bundle = Arc::new(Self::parse(&store.path_of(name), &pem)?);
        in_use.retain(|_, bundle| bundle.strong_count() > 0);
        in_use.insert(content, Arc::downgrade(&bundle));
        Ok(bundle)
    }

    fn parse(path: &Path, pem: &[u8]) -> Result<Self, ConfigError> {
        let chain = parse_chain(path, pem)?;
        let fingerprint = ListDigest::of(&chain);
        let for_pingora =
            chain.iter().map(|der| WrappedX509::new(der.to_vec(), parse_x509)).collect();
        let mut roots = RootCertStore::empty();
        for der in chain {
            roots.add(der).map_err(|error| about(path, format!("not usable as a CA: {error}")))?;
        }
        Ok(Self { for_pingora, roots: Arc::new(roots), fingerprint })
    }
}

/// Checks that `pem` holds certificates that can serve as CAs. `path` is where it came from, for errors.
pub fn check_ca_bundle(path: &Path, pem: &[u8]) -> Result<(), ConfigError> {
    CaBundle::parse(path, pem).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn new_ca() -> String {
        rcgen::generate_simple_self_signed(["ca.test".into()]).unwrap().cert.pem()
    }

    #[test]
    fn equal_content_is_shared_until_nothing_uses_it_and_a_change_is_seen() {
        let (directory, pem) = (tempfile::tempdir().unwrap(), new_ca());
        let write_and_read = |name: &str, pem: &str| {
            let path = directory.path().join(name);
            std::fs::write(&path, pem).unwrap();
            CaBundle::read(FileStore::working_directory(), &path).unwrap()
        };
        let (first, copy) = (write_and_read("a.pem", &pem), write_and_read("b.pem", &pem));
        assert!(Arc::ptr_eq(&first, &copy));
        assert_ne!(write_and_read("a.pem", &new_ca()).fingerprint, first.fingerprint);

        let roots = Arc::downgrade(&first.roots);
        drop((first, copy));
        assert!(roots.upgrade().is_none());
    }
}
