//! The certificate that every TLS server of a benchmark shows, and clients that trust it.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

/// Writes a self-signed P-256 certificate for `localhost` as site.pem and site.key, and the two
/// together as both.pem.
pub fn write(directory: &Path) -> anyhow::Result<()> {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
    let cert = rcgen::CertificateParams::new(["localhost".into()])?.self_signed(&key)?;
    let (cert, key) = (cert.pem(), key.serialize_pem());
    let both = format!("{cert}{key}");
    for (name, text) in [("site.pem", cert), ("site.key", key), ("both.pem", both)] {
        std::fs::write(directory.join(name), text)?;
    }
    Ok(())
}

/// A client that trusts only `certificate`, and offers `kx_groups` in that order.
pub fn client(
    certificate: &Path,
    kx_groups: Vec<&'static dyn SupportedKxGroup>,
) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate)?)?;
    let provider = CryptoProvider { kx_groups, ..rustls::crypto::aws_lc_rs::default_provider() };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider));
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
