//! A listener's `tls`, with its files read and checked.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;

use rustls::RootCertStore;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::diagnostics::error::{ConfigError, shorten};
use crate::server::certificate::{Certificate, CertificateFiles};
use crate::server::certificate_names::CertificateNames;
use crate::server::passthrough::Passthrough;
use crate::server::revocation::{RevocationFile, RevocationLists};
use crate::values::digest::{Digest, ListDigest};
use crate::values::file_store::FileStore;
use crate::values::pem::read_chain;
use crate::values::{HostName, from_text};

const MAX_ACME_NAMES: usize = 1_000;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("anyOf" = [{"required": ["certificates"]}, {"required": ["acme"]}, {"required": ["passthrough"]}]))]
pub struct ListenerTls {
    /// One is chosen by the client's SNI; the first is the default. Changed files are read again.
    pub certificates: Vec<CertificateFiles>,
    /// Names to get certificates for, from the CA of the top-level `acme`.
    pub acme: Vec<HostName>,
    /// Pools by server name, as in `git.example.com: git` or `"*.example.com": apps`. Their TLS is passed on
    /// unopened. Default: none.
    pub passthrough: Passthrough,
    /// Answer 421 to a request whose Host falls under another certificate than its connection's SNI did.
    pub strict_sni: bool,
    /// The oldest version of TLS to accept.
    pub min_version: TlsVersion,
    /// A PEM file of the CAs that clients' certificates must come from. Default: none is asked for.
    client_ca: Option<PathBuf>,
    /// Whether a client must show a certificate. Default: required, with `client_ca`.
    pub client_auth: Option<ClientAuth>,
    /// A PEM or DER file of revocation lists, one from each CA in a client's chain. It is read again when it changes.
    crl: Option<PathBuf>,
    /// The file of `crl`, and its lists as they were when the configuration was read.
    #[serde(skip)]
    pub revocations: Option<(RevocationFile, RevocationLists)>,
    /// Those of `certificates`, as they were when the file was read.
    #[serde(skip)]
    pub loaded: Vec<Certificate>,
    /// The names that `strict_sni` goes by. `None` without that key.
    #[serde(skip)]
    pub strict_names: Option<Arc<CertificateNames>>,
    /// The files exist only in memory, so the names in `certificates` are no paths.
    #[serde(skip)]
    pub is_held: bool,
    #[serde(skip)]
    pub client_roots: Option<Arc<RootCertStore>>,
    /// A digest of the certificates in `client_ca`.
    #[serde(skip)]
    pub(crate) client_ca_digest: Option<Digest>,
    /// Differs when other clients would be let in. It can be compared only within one process.
    #[serde(skip)]
    pub admission: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClientAuth {
    /// The handshake fails without a valid certificate.
    Required,
    /// A client may show none, and `client_subject` is then empty. An invalid one still fails.
    Optional,
    /// A client may show none or an invalid one, and `client_subject` is then empty.
    Unverified,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, JsonSchema)]
#[schemars(with = "String", extend("type" = ["string", "number"], "enum" = ["1.2", "1.3", 1.2, 1.3]))]
pub enum TlsVersion {
    #[default]
    V1_2,
    V1_3,
}

impl Serialize for TlsVersion {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(if *self == Self::V1_2 { "1.2" } else { "1.3" })
    }
}

impl<'de> Deserialize<'de> for TlsVersion {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            match text.to_ascii_lowercase().trim_start_matches(['t', 'l', 's', 'v', ' ']) {
                "1.2" => Ok(Self::V1_2),
                "1.3" => Ok(Self::V1_3),
                _ => Err(format!("expected 1.2 or 1.3, found `{}`", shorten(text))),
            }
        })
    }
}

impl ListenerTls {
    /// Whether any TLS ends here. If not, the block has only `passthrough`.
    pub fn has_certificates(&self) -> bool {
        !self.certificates.is_empty() || !self.acme.is_empty()
    }

    pub(crate) fn load(&mut self, store: FileStore<'_>) -> Result<(), ConfigError> {
        if !self.has_certificates() && !self.passthrough.is_empty() {
            let message =
                "cannot hold for `passthrough`, whose TLS does not end here; leave it out";
            if self.client_ca.is_some() {
                return Err(ConfigError::new(message).under("client_ca"));
            }
            if self.min_version != TlsVersion::default() {
                return Err(ConfigError::new(message).under("min_version"));
            }
        } else if !self.has_certificates() {
            let message =
                "needs at least one, as in `- {cert: FILE, key: FILE}`, or names in `acme`";
            return Err(ConfigError::new(message).under("certificates"));
        }
        if self.acme.len() > MAX_ACME_NAMES {
            return Err(ConfigError::new(format!("exceeds the limit of {MAX_ACME_NAMES} names"))
                .under("acme"));
        }
        for (index, files) in self.certificates.iter_mut().enumerate() {
            let read = files.read_from(store);
            self.loaded.push(read.map_err(|error| error.at_index(index).under("certificates"))?);
            (files.cert, files.key) = (store.path_of(&files.cert), store.path_of(&files.key));
        }
        self.is_held = matches!(store, FileStore::Held(_));
        let without_host =
            self.certificates.iter().zip(&self.loaded).filter(|(files, _)| files.host.is_none());
        let of_files = without_host.flat_map(|(_, loaded)| loaded.names.iter());
        self.passthrough
            .finish(of_files.map(String::as_str), self.acme.iter().map(HostName::as_str))
            .map_err(|error| error.under("passthrough"))?;
        self.passthrough.note_own_hosts(self.certificates.iter().flat_map(|files| &files.host));
        self.strict_names = self
            .strict_sni
            .then(|| CertificateNames::new(&self.certificates, &self.loaded, &self.acme).into());
        let mut hasher = DefaultHasher::new();
        (self.min_version, self.client_auth.unwrap_or(ClientAuth::Required)).hash(&mut hasher);
        if let Some(path) = &self.client_ca {
            let chain = read_chain(store, path).map_err(|error| error.under("client_ca"))?;
            self.client_ca_digest = Some(ListDigest::of(&chain));
            self.client_ca_digest.hash(&mut hasher);
            if let Some(path) = &self.crl {
                let file = RevocationFile {
                    path: store.on_disk(path).map_err(|error| error.under("crl"))?,
                    authorities: chain.clone().into(),
                };
                let lists = file.read().map_err(|error| error.under("crl"))?;
                file.path.hash(&mut hasher);
                self.revocations = Some((file, lists));
            }
            let mut roots = RootCertStore::empty();
            if roots.add_parsable_certificates(chain).1 > 0 {
                return Err(ConfigError::new("has a certificate that cannot serve as a CA")
                    .under("client_ca"));
            }
            self.client_roots = Some(roots.into());
        } else if self.client_auth.is_some() || self.crl.is_some() {
            return Err(ConfigError::new("needs `client_ca`, to say whose certificates count")
                .under(if self.crl.is_some() { "crl" } else { "client_auth" }));
        }
        self.admission = hasher.finish();
        Ok(())
    }
}
