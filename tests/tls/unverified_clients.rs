//! `client_auth: unverified`.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, HandshakeKind};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::harness::*;

/// The certificate that was issued as `stem`, with the key that was issued as `key`.
fn identity(site: &Site, stem: &str, key: &str) -> Arc<SingleCertAndKey> {
    let certificate = CertificateDer::from_pem_file(site.path(&format!("{stem}.pem"))).unwrap();
    let key = PrivateKeyDer::from_pem_file(site.path(&format!("{key}.key"))).unwrap();
    let key = evenkeel_config::crypto_provider().key_provider.load_private_key(key).unwrap();
    Arc::new(CertifiedKey::new(vec![certificate], key).into())
}

#[tokio::test]
async fn every_client_is_let_in_but_only_a_valid_certificate_gives_a_subject() {
    let (site, ca, epoch) = (Site::new(), Authority::new(), std::time::UNIX_EPOCH);
    Authority::new().issue(&site, "stranger", &[]);
    ca.issue_for(&site, "expired", &[], epoch..epoch + DEADLINE);
    ca.issue(&site, "member", &[]);
    ca.issue(&site, "site", &["a.test"]);
    let gateway = site
        .start(
            "listeners:
  - address: 127.0.0.1:0
    tls: {certificates: [{cert: site.pem, key: site.key}], client_ca: ca.pem, client_auth: unverified}
routes: [{respond: {body: {template: 'is {client_subject}'}}}]",
        )
        .await;
    for version in [&TLS13, &TLS12] {
        for (files, expected) in [
            (None, "200 is"),
            (Some(("stranger", "stranger")), "200 is"),
            (Some(("expired", "expired")), "200 is"),
            (Some(("member", "member")), r"200 is O=Shop\, CN=root,CN=member"),
            (Some(("member", "stranger")), "refused"),
        ] {
            let builder =
                ClientConfig::builder_with_provider(evenkeel_config::crypto_provider().into());
            let builder = builder
                .with_protocol_versions(&[version])
                .unwrap()
                .with_root_certificates(ca.roots());
            let client = TlsConnector::from(Arc::new(match files {
                Some((stem, key)) => {
                    builder.with_client_cert_resolver(identity(&gateway.site, stem, key))
                }
                None => builder.with_no_client_auth(),
            }));
            for is_second in [false, true] {
                let socket = TcpStream::connect(gateway.address).await.unwrap();
                let Ok(stream) = client.connect("a.test".try_into().unwrap(), socket).await else {
                    assert_eq!(expected, "refused");
                    break;
                };
                assert_eq!(
                    stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed),
                    is_second
                );
                let answer = Answer::over(stream, "GET /").await;
                // In TLS 1.3, a client learns of a refusal only when it reads.
                if answer.status == 0 {
                    assert_eq!(expected, "refused");
                    break;
                }
                assert_eq!(answer.summary(), expected, "{files:?}");
            }
        }
    }
}
