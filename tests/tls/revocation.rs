//! `tls.crl`: client certificates that have been revoked.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationList,
    CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa, KeyIdMethod, KeyPair,
    RevokedCertParams,
};
use rustls::HandshakeKind::{Full, Resumed};
use rustls::pki_types::PrivateKeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsConnector;

use super::certificate_expiry::{connect, is_served, visit};
use crate::harness::*;

const DAY: Duration = Duration::from_secs(86_400);
const TLS: &str =
    "tls: {certificates: [{cert: site.pem, key: site.key}], client_ca: clients.pem, crl: revoked}";
const FAILING: &str = "certificate_files_failing{listener=\"0\"}";

/// A CA of clients.
struct Issuer(CertifiedIssuer<'static, KeyPair>);

impl Issuer {
    fn new(name: &str, serial: u64, parent: Option<&Self>) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.serial_number = Some(serial.into());
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        Self(match parent {
            Some(parent) => CertifiedIssuer::signed_by(params, key, &parent.0).unwrap(),
            None => CertifiedIssuer::self_signed(params, key).unwrap(),
        })
    }

    /// A client that resumes its sessions, shows a new certificate with this CA's, and trusts `site_ca`.
    fn client(
        &self,
        serial: u64,
        site_ca: &Authority,
        version: &'static SupportedProtocolVersion,
    ) -> TlsConnector {
        let mut params = CertificateParams::default();
        params.serial_number = Some(serial.into());
        let key = KeyPair::generate().unwrap();
        let chain = vec![params.signed_by(&key, &self.0).unwrap().into(), self.0.der().clone()];
        let config = ClientConfig::builder_with_provider(evenkeel_config::crypto_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(site_ca.roots())
            .with_client_auth_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        Arc::new(config.unwrap()).into()
    }

    fn list_until(&self, serials: &[u64], expiry: SystemTime) -> CertificateRevocationList {
        let revoked = |&serial: &u64| RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: UNIX_EPOCH.into(),
            reason_code: None,
            invalidity_date: None,
        };
        let params = CertificateRevocationListParams {
            this_update: (UNIX_EPOCH + DAY).into(),
            next_update: expiry.into(),
            crl_number: (1 + serials.len() as u64).into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        params.signed_by(&self.0).unwrap()
    }

    /// A list in PEM that is good for a day.
    fn list(&self, serials: &[u64]) -> String {
        self.list_until(serials, SystemTime::now() + DAY).pem().unwrap()
    }
}

fn config() -> String {
    format!("listeners: [{{address: 127.0.0.1:0, {TLS}}}]\nroutes: [{{respond: {{body: ok}}}}]")
}

fn site(root: &Issuer, lists: &str) -> (Site, Authority) {
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(&site, "site", &["localhost"])
        .write("clients.pem", root.0.pem())
        .write("revoked", lists);
    (site, ca)
}

#[tokio::test]
async fn a_revoked_client_loses_its_sessions_and_its_connections() {
    let root = Issuer::new("root", 1, None);
    let (site, ca) = site(&root, &root.list(&[]));
    let config = format!("{}\nadmin: {{address: 127.0.0.1:0, {TLS}}}", config());
    let gateway = site.launch(&config).await;
    let mut clients = Vec::new();
    for address in [gateway.address, gateway.admin] {
        for version in [&TLS12, &TLS13] {
            let [revoked, other] = [7, 8].map(|serial| root.client(serial, &ca, version));
            assert_eq!(visit(&revoked, address).await, Some(Full));
            assert_eq!(visit(&revoked, address).await, Some(Resumed));
            let mut of_revoked = connect(&revoked, address).await.unwrap();
            let mut of_other = connect(&other, address).await.unwrap();
            assert!(is_served(&mut of_revoked).await && is_served(&mut of_other).await);
            clients.push((address, revoked, of_revoked, other, of_other));
        }
    }

    // Connections from before a reload must hear of new lists too.
    gateway.process.signal(nix::sys::signal::Signal::SIGHUP);
    gateway.until_logged("reloaded").await;
    gateway.site.write("revoked", root.list_until(&[7], SystemTime::now() + DAY).der());
    let both_have_read =
        async || gateway.process.output().matches("new revocation lists").count() == 2;
    eventually("both listeners have the new list", both_have_read).await;

    for (address, revoked, mut of_revoked, other, mut of_other) in clients {
        assert_eq!(visit(&revoked, address).await, None);
        assert_eq!(visit(&other, address).await, Some(Full));
        assert_eq!(visit(&other, address).await, Some(Resumed));
        if address == gateway.address {
            let read = tokio::time::timeout(DEADLINE, of_revoked.read_u8()).await;
            assert!(read.unwrap().is_err() && is_served(&mut of_other).await);
        }
        assert!(!is_served(&mut of_revoked).await);
    }
}

#[tokio::test]
async fn a_file_that_cannot_be_used_leaves_the_last_good_lists() {
    let root = Issuer::new("root", 1, None);
    let (site, ca) = site(&root, &root.list(&[7]));
    let gateway = site.start(&config()).await;
    gateway.site.write("revoked", &root.list(&[])[..100]);
    gateway.until_metric(FAILING, 1.0).await;
    gateway.until_logged("the old revocation lists stay in use").await;
    assert_contains(&gateway.admin_get("/page/data").await.1, "expected revocation lists in PEM");
    assert_eq!(visit(&root.client(7, &ca, &TLS13), gateway.address).await, None);
    assert_eq!(visit(&root.client(8, &ca, &TLS13), gateway.address).await, Some(Full));

    for (name, error) in
        [("stranger", "has no list from a CA"), ("root", "is not signed by that CA")]
    {
        gateway.site.write("revoked", Issuer::new(name, 1, None).list(&[]));
        assert_contains(&gateway.try_reload(&config()).await.1, error);
    }
    let without_ca = config().replace("client_ca: clients.pem,", "");
    assert_contains(&gateway.try_reload(&without_ca).await.1, "needs `client_ca`");
    gateway.site.write("revoked", root.list(&[]));
    gateway.until_metric(FAILING, 0.0).await;
}

#[tokio::test]
async fn of_two_lists_from_the_same_second_the_higher_number_counts() {
    let root = Issuer::new("root", 1, None);
    let (site, ca) = site(&root, &(root.list(&[7]) + &root.list(&[])));
    let gateway = site.start(&config()).await;
    assert_eq!(visit(&root.client(7, &ca, &TLS13), gateway.address).await, None);
    assert!(visit(&root.client(8, &ca, &TLS13), gateway.address).await.is_some());
}

#[tokio::test]
async fn an_expired_list_lets_no_client_in() {
    let root = Issuer::new("root", 1, None);
    let (site, ca) = site(&root, &root.list(&[]));
    let gateway = site.start(&config()).await;
    let expiring = root.list_until(&[], SystemTime::now() + Duration::from_secs(4));
    gateway.site.write("revoked", expiring.der());
    gateway.reload(&config()).await;
    let client = root.client(7, &ca, &TLS13);
    let mut open = connect(&client, gateway.address).await.unwrap();
    assert!(is_served(&mut open).await);

    gateway.until_metric(FAILING, 1.0).await;
    assert_eq!(visit(&client, gateway.address).await, None);
    assert!(is_served(&mut open).await);
    gateway.until_logged("a revocation list has expired").await;
    assert!(gateway.metric("crl_expiry_timestamp_seconds").await.is_some());
}

#[tokio::test]
async fn each_ca_of_a_chain_needs_a_list_and_may_be_revoked() {
    let root = Issuer::new("root", 1, None);
    let team = Issuer::new("team", 2, Some(&root));
    let (site, ca) = site(&root, &root.list(&[]));
    let gateway = site.start(&config()).await;
    for trusted in [root.0.pem(), root.0.pem() + &team.0.pem()] {
        for (lists, is_let_in) in [
            (vec![root.list(&[]), team.list(&[])], true),
            (vec![root.list(&[])], false),
            (vec![root.list(&[2]), team.list(&[])], false),
            (vec![root.list(&[7]), team.list(&[2])], true),
            (vec![root.list(&[]), team.list(&[]), team.list(&[7])], false),
        ] {
            gateway.site.write("clients.pem", &trusted).write("revoked", lists.concat());
            gateway.reload(&config()).await;
            let visited = visit(&team.client(7, &ca, &TLS13), gateway.address).await;
            assert_eq!(visited.is_some(), is_let_in, "{lists:?}");
        }
    }
}
