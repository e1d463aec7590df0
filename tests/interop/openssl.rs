//! Certificates that OpenSSL makes, and OpenSSL as a client and as a backend.

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::harness::*;

async fn openssl(site: &Site, arguments: &str) -> String {
    let mut command = Command::new("openssl");
    let mut process = Process::spawn(command.current_dir(site.path("")).args(arguments.split(' ')));
    process.exit().await;
    process.output()
}

/// Writes `STEM.pem` and `STEM.key`. The name is only its subject's.
async fn self_signed(site: &Site, stem: &str, name: &str, key: &str) {
    let files = format!("-keyout {stem}.key -out {stem}.pem");
    openssl(site, &format!("req -x509 -nodes -newkey {key} -subj /CN={name} {files}")).await;
}

fn with_certificates(stems: &[&str]) -> String {
    let files: Vec<_> =
        stems.iter().map(|stem| format!("{{cert: {stem}.pem, key: {stem}.key}}")).collect();
    let tls = format!("tls: {{certificates: [{}]}}", files.join(", "));
    format!(
        "listeners: [{{address: 127.0.0.1:0, {tls}}}]\n{}",
        with_pool("backends: [127.0.0.1:1]")
    )
}

async fn connect(gateway: &Gateway, options: &str) -> String {
    openssl(&gateway.site, &format!("s_client -connect {} {options}", gateway.address)).await
}

const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

#[tokio::test]
#[ignore = "needs openssl"]
async fn each_client_gets_a_certificate_that_it_can_use() {
    let site = Site::new();
    self_signed(&site, "ecdsa", "shop.test", P256).await;
    self_signed(&site, "rsa", "shop.test", "rsa:2048").await;
    // Without extensions, OpenSSL 3.0 signs a request as X.509 v1.
    openssl(
        &site,
        &format!("req -nodes -newkey {P256} -subj /CN=old.test -keyout old.key -out csr"),
    )
    .await;
    openssl(&site, "x509 -req -in csr -signkey old.key -out old.pem").await;
    let gateway = site.start(&with_certificates(&["ecdsa", "rsa", "old"])).await;
    for (options, expected) in [
        ("-servername shop.test", "Peer signature type: ECDSA"),
        ("-servername shop.test -sigalgs rsa_pss_rsae_sha256", "Peer signature type: RSA"),
        ("-noservername -tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256", "Peer signature type: RSA"),
        ("-servername old.test", "old.test"),
    ] {
        assert_contains(&connect(&gateway, options).await, expected);
    }

    for (key, expected) in [
        ("ec -pkeyopt ec_paramgen_curve:P-521", "ecdsa"),
        ("ed25519", "ed25519"),
        ("rsa:4160", "rsa"),
    ] {
        self_signed(&gateway.site, "rare", "shop.test", key).await;
        gateway.reload(&with_certificates(&["rare"])).await;
        let output = connect(&gateway, "-servername shop.test").await.to_lowercase();
        assert_contains(&output, &format!("peer signature type: {expected}"));
    }
    for key in ["rsa:1024", "ed448", "ec -pkeyopt ec_paramgen_curve:secp256k1"] {
        self_signed(&gateway.site, "odd", "shop.test", key).await;
        assert_contains(&gateway.try_reload(&with_certificates(&["odd"])).await.1, "kind of key");
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_session_is_resumed_after_a_reload() {
    let (site, config) = (Site::new(), with_certificates(&["site"]));
    self_signed(&site, "site", "shop.test", P256).await;
    let gateway = site.start(&config).await;
    assert_contains(&connect(&gateway, "-tls1_2 -sess_out session").await, "\nNew, ");
    gateway.reload(&config).await;
    assert_contains(&connect(&gateway, "-tls1_2 -sess_in session").await, "\nReused, ");
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_ticket_from_one_gateway_is_resumed_by_another_with_the_same_secret() {
    let config = with_certificates(&["site"]) + "server: {ticket_secret_file: secret}";
    for form in ["32", "-hex 32", "-base64 80"] {
        let [first, second] = [Site::new(), Site::new()];
        openssl(&first, &format!("rand -out secret {form}")).await;
        self_signed(&first, "site", "shop.test", P256).await;
        for file in ["secret", "site.pem", "site.key"] {
            std::fs::copy(first.path(file), second.path(file)).unwrap();
        }
        let (first, second) = tokio::join!(first.start(&config), second.start(&config));
        // A TLS 1.3 ticket follows the handshake, so the client stays until a request has been answered.
        first.site.write("request", "GET / HTTP/1.0\r\n\r\n");
        let visit = async |gateway: &Gateway, options: String| {
            let script = format!("exec openssl s_client -ign_eof {options} \"$@\" < request");
            let mut command = Command::new("sh");
            command.args(["-c", &script, "sh", "-connect", &gateway.address.to_string()]);
            let mut process = Process::spawn(command.current_dir(first.site.path("")));
            process.exit().await;
            process.output()
        };
        for (flag, version) in [("-tls1_2", "TLSv1.2"), ("-tls1_3", "TLSv1.3")] {
            let issued = visit(&first, format!("{flag} -sess_out session")).await;
            assert_contains(&issued, &format!("\nNew, {version}"));
            assert_contains(&issued, "lifetime hint: 43200 ");
            let resumed = visit(&second, format!("{flag} -sess_in session")).await;
            assert_contains(&resumed, &format!("\nReused, {version}"));
        }
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn an_expired_session_gives_way_to_a_handshake_with_the_renewed_certificate() {
    let (site, ca) = (Site::new(), Authority::new());
    ca.issue(ca.issue(&site, "site", &["shop.test"]), "renewed", &["web"]);
    let config = with_certificates(&["site"]).replace("tls: {", "tls: {client_ca: ca.pem, ");
    let gateway = site.start(&config).await;
    let expiry = SystemTime::now() + Duration::from_secs(6);
    ca.issue_for(&gateway.site, "web", &["web"], UNIX_EPOCH..expiry);
    // Without a ticket, the session is in the gateway's cache.
    let kinds = [("-tls1_2", "ticket"), ("-tls1_2 -no_ticket", "cached")];
    for (flags, file) in kinds {
        let first = format!("{flags} -cert web.pem -key web.key -sess_out {file}");
        assert_contains(&connect(&gateway, &first).await, "\nNew, TLSv1.2");
        assert_contains(
            &connect(&gateway, &format!("{flags} -sess_in {file}")).await,
            "\nReused, ",
        );
    }
    let is_past = async || SystemTime::now() > expiry + Duration::from_secs(1);
    eventually("the certificate has expired", is_past).await;
    for (flags, file) in kinds {
        let again = format!("{flags} -sess_in {file}");
        assert_contains(&connect(&gateway, &again).await, "alert");
        let renewed =
            connect(&gateway, &format!("{again} -cert renewed.pem -key renewed.key")).await;
        assert!(renewed.contains("\nNew, TLSv1.2") && !renewed.contains("alert"), "{renewed}");
    }
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn a_clients_subject_is_written_as_openssl_writes_it_for_nginx() {
    let names = "SN serialNumber L ST street O title description businessCategory postalCode name GN \
        initials generationQualifier dnQualifier pseudonym role organizationIdentifier DC emailAddress \
        unstructuredName jurisdictionL jurisdictionST";
    let subject: String = names.split(' ').map(|name| format!("/{name}=a")).collect();
    let (site, subject) = (Site::new(), subject + "/C=DE/jurisdictionC=DE/OU=#a,b+UID=7/CN=Zoë");
    let request = format!("req -x509 -nodes -newkey {P256} -utf8 -subj {subject} -keyout key");
    openssl(&site, &format!("{request} -outform der -out der")).await;
    let expected =
        openssl(&site, "x509 -inform der -in der -noout -subject -nameopt RFC2253").await;
    let found = evenkeel_config::subject_of(&std::fs::read(site.path("der")).unwrap()).unwrap();
    assert_eq!(format!("subject={found}\n"), expected);
}

#[tokio::test]
#[ignore = "needs openssl"]
async fn sessions_with_openssl_as_a_backend_are_resumed() {
    for flags in ["-tls1_3", "-tls1_2", "-tls1_2 -no_ticket"] {
        let (site, address) = (Site::new(), unused_address());
        Authority::new().issue(&site, "backend", &["app.test"]);
        // With `-www`, it answers with a page that describes the session, and then closes.
        let arguments =
            format!("s_server -accept {address} -cert backend.pem -key backend.key -www {flags}");
        let mut command = Command::new("openssl");
        let _server = Process::spawn(command.current_dir(site.path("")).args(arguments.split(' ')));
        eventually("openssl listens", async || std::net::TcpStream::connect(address).is_ok()).await;
        let pool = with_pool(format!("backends: [{address}], tls: {{sni: app.test, ca: ca.pem}}"));
        let gateway = site.start(&format!("server: {{fast_path: true}}\n{pool}")).await;
        for expected in ["\nNew, ", "\nReused, ", "\nReused, ", "\nReused, "] {
            assert_contains(&gateway.get("/").await.1, expected);
        }
    }
}
