//! The reading of certificates and keys.

use std::fmt;
use std::path::Path;

use pingora_core::utils::tls::parse_x509;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::diagnostics::error::ConfigError;
use crate::values::file_store::{FileStore, HeldFiles};

/// The provider of every TLS connection that the process makes or takes.
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

pub(crate) fn about(path: &Path, problem: impl fmt::Display) -> ConfigError {
    ConfigError::new(format!("{}: {problem}", path.display()))
}

pub(crate) fn read_pem(store: FileStore<'_>, name: &Path) -> Result<Vec<u8>, ConfigError> {
    store.read(name).map_err(ConfigError::new)
}

pub(crate) fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}

/// At least one, and each parses: Pingora would panic on one that does not.
pub(crate) fn read_chain(
    store: FileStore<'_>,
    name: &Path,
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    parse_chain(&store.path_of(name), &read_pem(store, name)?)
}

/// `path` is where `pem` came from, for errors.
pub(crate) fn parse_chain(
    path: &Path,
    pem: &[u8],
) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_bom(pem)).collect();
    let is_sound = |der: &CertificateDer<'_>| x509_parser::parse_x509_certificate(der).is_ok();
    let chain = chain.ok().filter(|chain| !chain.is_empty() && chain.iter().all(is_sound));
    chain.ok_or_else(|| about(path, "expected certificates in PEM"))
}

pub(crate) fn read_pair(
    store: FileStore<'_>,
    cert: &Path,
    key: &Path,
) -> Result<(CertifiedKey, PrivateKeyDer<'static>), ConfigError> {
    let chain = read_chain(store, cert).map_err(|error| error.under("cert"))?;
    let pair = read_pem(store, key)
        .and_then(|pem| add_key(chain, &store.path_of(cert), &store.path_of(key), &pem));
    pair.map_err(|error| error.under("key"))
}

/// Checks a certificate and its key, which are held in `files` under these names, as a listener would.
pub fn check_key_pair([cert, key]: &[String; 2], files: &HeldFiles) -> Result<(), ConfigError> {
    read_pair(FileStore::Held(files), Path::new(cert), Path::new(key)).map(drop)
}

/// Pairs `chain` with the private key in `pem`. `cert` and `key` are where they came from, for errors.
pub(crate) fn add_key(
    chain: Vec<CertificateDer<'static>>,
    cert: &Path,
    key: &Path,
    pem: &[u8],
) -> Result<(CertifiedKey, PrivateKeyDer<'static>), ConfigError> {
    let der = PrivateKeyDer::from_pem_slice(without_bom(pem))
        .map_err(|_| about(key, "expected a private key in PEM, without a passphrase"))?;
    let kinds = "RSA of 2,048 to 8,192 bits, ECDSA on P-256, P-384 or P-521, Ed25519 or ML-DSA";
    let signer = (crypto_provider().key_provider.load_private_key(der.clone_key()))
        .map_err(|_| about(key, format!("this kind of key is not supported; use {kinds}")))?;
    // Not by rustls, which refuses an X.509 v1 certificate that clients may well take.
    if signer.public_key().is_some_and(|own| *own != *parse_x509(&chain[0]).public_key().raw) {
        let problem = format!("does not go with the first certificate of {}", cert.display());
        return Err(about(key, problem));
    }
    Ok((CertifiedKey::new(chain, signer), der))
}
