use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    IsCa, KeyIdMethod, KeyPair, PublicKeyData,
};
use rustls::RootCertStore;

use super::Site;

/// A private CA.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Writes `STEM.pem`, `STEM.key` and `ca.pem`.
    pub fn issue<'a>(&self, site: &'a Site, stem: &str, names: &[&str]) -> &'a Site {
        self.issue_with(site, stem, names, |_| {})
    }

    /// As [`issue`](Self::issue), for a certificate that is valid in `validity`.
    pub fn issue_for<'a>(
        &self,
        site: &'a Site,
        stem: &str,
        names: &[&str],
        validity: Range<SystemTime>,
    ) -> &'a Site {
        self.issue_with(site, stem, names, |params| {
            params.not_before = validity.start.into();
            params.not_after = validity.end.into();
        })
    }

    /// As [`issue`](Self::issue), with any change to the certificate.
    pub fn issue_with<'a>(
        &self,
        site: &'a Site,
        stem: &str,
        names: &[&str],
        edit: impl FnOnce(&mut CertificateParams),
    ) -> &'a Site {
        let (names, key) = (
            names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>(),
            KeyPair::generate().unwrap(),
        );
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name.push(DnType::CommonName, stem);
        params.distinguished_name.push(DnType::OrganizationName, "Shop, CN=root");
        edit(&mut params);
        let certificate = params.signed_by(&key, &self.0).unwrap();
        site.write(&format!("{stem}.pem"), certificate.pem())
            .write(&format!("{stem}.key"), key.serialize_pem())
            .write("ca.pem", self.0.pem())
    }

    /// A certificate in PEM for `name` and `key`.
    pub fn certify(
        &self,
        name: &str,
        key: &impl PublicKeyData,
        validity: Range<SystemTime>,
    ) -> String {
        self.certify_with(name, key, validity, |_| {})
    }

    pub fn certify_with(
        &self,
        name: &str,
        key: &impl PublicKeyData,
        validity: Range<SystemTime>,
        edit: impl FnOnce(&mut CertificateParams),
    ) -> String {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        edit(&mut params);
        params.not_before = validity.start.into();
        params.not_after = validity.end.into();
        params.signed_by(key, &self.0).unwrap().pem()
    }

    /// A revocation list in PEM that revokes nothing.
    pub fn empty_revocation_list(&self) -> String {
        let now = SystemTime::now();
        let params = CertificateRevocationListParams {
            this_update: now.into(),
            next_update: (now + Duration::from_secs(86_400)).into(),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: Vec::new(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        params.signed_by(&self.0).unwrap().pem().unwrap()
    }

    pub fn roots(&self) -> Arc<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        Arc::new(roots)
    }

    /// A client that trusts this CA alone.
    pub fn client(&self) -> reqwest::ClientBuilder {
        super::client().tls_certs_only([reqwest::Certificate::from_der(self.0.der()).unwrap()])
    }
}

/// For a backend, with the certificate that was issued as `name`.
pub fn tls_acceptor(site: &Site, name: &str, protocol: &[u8]) -> tokio_rustls::TlsAcceptor {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    let certificate = CertificateDer::from_pem_file(site.path(&format!("{name}.pem"))).unwrap();
    let key = PrivateKeyDer::from_pem_file(site.path(&format!("{name}.key"))).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    );
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![certificate], key).unwrap();
    config.alpn_protocols = vec![protocol.into()];
    std::sync::Arc::new(config).into()
}
