//! A pool's `tls` as a configuration of rustls.

use std::sync::{Arc, LazyLock, OnceLock};

use evenkeel_config::{BackendTls, SubjectAltName, crypto_provider};
use pingora_core::ErrorType::{InternalError, InvalidCert};
use pingora_core::{OrErr, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

/// The room in one backend's session store. rustls keeps at most this many tickets for a server name.
const TICKETS: usize = 8;

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(crypto_provider()));
static SYSTEM_ROOTS: OnceLock<Arc<RootCertStore>> = OnceLock::new();

/// Reads the system's CAs. Until then, a pool without `ca` trusts nobody.
pub fn load_system_roots() -> Result<()> {
    let mut roots = RootCertStore::empty();
    pingora_core::tls::load_platform_certs_incl_env_into_store(&mut roots)?;
    SYSTEM_ROOTS.get_or_init(|| Arc::new(roots));
    Ok(())
}

/// A configuration for one backend, with an empty session store.
pub fn build(settings: &BackendTls) -> Result<ClientConfig> {
    let roots = settings.loaded.ca.as_ref().map(|bundle| &bundle.roots).or(SYSTEM_ROOTS.get());
    let roots = roots.cloned().unwrap_or_else(|| Arc::new(RootCertStore::empty()));
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone())
        .with_safe_default_protocol_versions()
        .or_err(InternalError, "no TLS version is available")?;
    let builder = if settings.insecure_skip_verify || !settings.subject_alt_names.is_empty() {
        // This fails on a system without CAs, as the pool's health checks do.
        let signatures =
            WebPkiServerVerifier::builder_with_provider(roots.clone(), PROVIDER.clone())
                .build()
                .or_err(InvalidCert, "cannot verify signatures")?;
        let required =
            (!settings.insecure_skip_verify).then(|| (roots, settings.subject_alt_names.clone()));
        builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(VerifierWithoutSni { signatures, required }))
    } else {
        builder.with_root_certificates(roots)
    };
    let mut config = match &settings.loaded.identity {
        Some(identity) => {
            let key = identity.certified_key.clone();
            // rustls refuses an X.509 v1 certificate here, so Pingora cannot show one either.
            key.keys_match()
                .or_err(InvalidCert, "Failed to use peer cert/key to update Rustls config")?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = rustls::client::Resumption::in_memory_sessions(TICKETS);
    Ok(config)
}

/// The verifier for a pool whose backends need not prove its `sni`.
#[derive(Debug)]
struct VerifierWithoutSni {
    /// Checks that the backend has its certificate's key.
    signatures: Arc<WebPkiServerVerifier>,
    /// The pool's CAs and its `subject_alt_names`. `None` with `insecure_skip_verify`.
    required: Option<(Arc<RootCertStore>, Vec<SubjectAltName>)>,
}

impl ServerCertVerifier for VerifierWithoutSni {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some((roots, names)) = &self.required {
            let parsed = ParsedCertificate::try_from(leaf)?;
            let algorithms = PROVIDER.signature_verification_algorithms.all;
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                roots,
                intermediates,
                now,
                algorithms,
            )?;
            if !SubjectAltName::is_any_in(names, leaf) {
                let cause = "the certificate has none of the pool's `subject_alt_names`";
                return Err(rustls::Error::General(cause.into()));
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signatures.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.signatures.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.signatures.supported_verify_schemes()
    }
}
