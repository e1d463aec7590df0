//! A pool's `tls`.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

use pingora_core::utils::tls::CertKey;
use rustls::sign::CertifiedKey;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::error::ConfigError;
use crate::values::HostName;
use crate::values::ca_bundle::CaBundle;
use crate::values::file_store::FileStore;
use crate::values::pem::read_pair;
use crate::values::subject_alt_name::SubjectAltName;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("dependencies" = {"cert": ["key"], "key": ["cert"]}))]
pub struct BackendTls {
    /// The name that backends must prove. Default: the pool's one host name, else each one's IP.
    pub sni: Option<HostName>,
    /// DNS names or URIs, of which backends must prove one in place of `sni`. Default: none.
    pub subject_alt_names: Vec<SubjectAltName>,
    /// Accept any certificate.
    pub insecure_skip_verify: bool,
    /// A PEM file of the CAs to trust. Default: the system's.
    ca: Option<PathBuf>,
    /// A PEM file: a client certificate, then its chain.
    cert: Option<PathBuf>,
    /// A PEM file: the client certificate's private key.
    key: Option<PathBuf>,
    #[serde(skip)]
    pub loaded: Credentials,
}

#[derive(Clone, Default)]
pub struct Credentials {
    /// `None` for the system's.
    pub ca: Option<Arc<CaBundle>>,
    pub identity: Option<Identity>,
    fingerprint: u64,
}

/// A client certificate with its key, in the form that each driver takes.
#[derive(Clone)]
pub struct Identity {
    pub for_pingora: Arc<CertKey>,
    pub certified_key: Arc<CertifiedKey>,
}

impl PartialEq for Credentials {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credentials")
    }
}

impl BackendTls {
    /// A hash of the settings, and of the certificates in their files. Pools may share connections and
    /// sessions only if it is the same for them.
    #[inline]
    pub fn fingerprint(&self) -> NonZeroU64 {
        NonZeroU64::new(self.loaded.fingerprint).unwrap_or(NonZeroU64::MIN)
    }

    pub(crate) fn load(&mut self, store: FileStore<'_>) -> Result<(), ConfigError> {
        if self.insecure_skip_verify && !self.subject_alt_names.is_empty() {
            let error =
                ConfigError::new("proves nothing with `insecure_skip_verify`; keep one of the two");
            return Err(error.under("subject_alt_names"));
        }
        let mut hasher = DefaultHasher::new();
        self.subject_alt_names.hash(&mut hasher);
        (self.sni.as_ref().map(HostName::to_string), self.insecure_skip_verify).hash(&mut hasher);
        if let Some(path) = &self.ca {
            let bundle = CaBundle::read(store, path);
            self.loaded.ca = Some(bundle.map_err(|error| error.under("ca"))?);
        }
        self.loaded.ca.as_ref().map(|bundle| bundle.fingerprint).hash(&mut hasher);
        match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => {
                let (certified, key) = read_pair(store, cert, key)?;
                certified.cert.hash(&mut hasher);
                let chain = certified.cert.iter().map(|der| der.to_vec()).collect();
                self.loaded.identity = Some(Identity {
                    for_pingora: Arc::new(CertKey::new(chain, key.secret_der().to_vec())),
                    certified_key: Arc::new(certified),
                });
            }
            (None, None) => {}
            _ => return Err(ConfigError::new("a client certificate needs both `cert` and `key`")),
        }
        self.loaded.fingerprint = hasher.finish();
        Ok(())
    }
}
