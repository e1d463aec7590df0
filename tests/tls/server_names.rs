//! Certificates that are chosen by `host`, and `strict_sni`.

use std::sync::Arc;

use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, HandshakeKind, SupportedProtocolVersion};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::harness::*;

const NAMES: [&str; 6] =
    ["127.0.0.1", "a.test", "b.test", "*.wild.test", "*.deep.wild.test", "other.example"];

/// Each entry is the stem of a certificate's files, and its `host` unless that is empty.
fn config(keys: &str, entries: &[(&str, &str)]) -> String {
    let entry = |(stem, host): &(&str, &str)| {
        let host = if host.is_empty() { String::new() } else { format!("host: '{host}'") };
        format!("{{cert: {stem}.pem, key: {stem}.key, {host}}}")
    };
    let entries = entries.iter().map(entry).collect::<Vec<_>>().join(", ");
    format!(
        "listeners: [{{address: 127.0.0.1:0, tls: {{certificates: [{entries}], {keys}}}}}]
routes: [{{pool: app}}]\npools: {{app: {{backends: [BACKEND]}}}}"
    )
}

fn connector(ca: &Authority, version: &'static SupportedProtocolVersion) -> TlsConnector {
    let builder = ClientConfig::builder_with_provider(evenkeel_config::crypto_provider().into());
    let builder = builder.with_protocol_versions(&[version]).unwrap();
    Arc::new(builder.with_root_certificates(ca.roots()).with_no_client_auth()).into()
}

async fn connect(
    gateway: &Gateway,
    client: &TlsConnector,
    name: &str,
    protocol: &str,
) -> TlsStream<TcpStream> {
    let socket = TcpStream::connect(gateway.address).await.unwrap();
    let name = name.to_owned().try_into().unwrap();
    client.with_alpn(vec![protocol.into()]).connect(name, socket).await.unwrap()
}

async fn http2(stream: TlsStream<TcpStream>) -> h2::client::SendRequest<bytes::Bytes> {
    let (client, connection) = h2::client::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn status_over(client: &h2::client::SendRequest<bytes::Bytes>, host: &str) -> u16 {
    let request = http::Request::get(format!("https://{host}/")).body(()).unwrap();
    let (response, _) = client.clone().ready().await.unwrap().send_request(request, true).unwrap();
    response.await.unwrap().status().as_u16()
}

#[tokio::test]
async fn the_most_exact_host_chooses_the_certificate() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    for stem in ["any", "wild", "deep", "exact"] {
        ca.issue(&site, stem, &NAMES);
    }
    let epoch = std::time::UNIX_EPOCH;
    ca.issue_for(&site, "expired", &NAMES, epoch..epoch + DEADLINE);
    ca.issue(&site, "own", &["b.test"]);
    let entries = [
        ("wild", "*.wild.test"),
        ("deep", "*.deep.wild.test"),
        ("any", "*"),
        ("expired", "x.wild.test"),
        ("exact", "X.Wild.Test"),
        ("exact", "a.test"),
        ("own", ""),
    ];
    let config = |keys, entries| config(keys, entries).replace("BACKEND", &a.to_string());
    let gateway = site.start(&config("", &entries)).await;
    let served = async |name| {
        let stream = connect(&gateway, &connector(&ca, &TLS13), name, "http/1.1").await;
        let subject =
            evenkeel_config::subject_of(&stream.get_ref().1.peer_certificates().unwrap()[0]);
        subject.unwrap().rsplit_once("CN=").unwrap().1.to_owned()
    };
    for (name, stem) in [
        ("x.wild.test", "exact"),
        ("y.wild.test", "wild"),
        ("y.deep.wild.test", "deep"),
        ("a.test", "exact"),
        ("b.test", "own"),
        ("other.example", "any"),
        ("127.0.0.1", "any"),
    ] {
        assert_eq!(served(name).await, stem, "{name}");
    }
    assert_contains(&gateway.site.output(&["check"]).await, "serves *.deep.wild.test with ");

    // A wildcard holds at any depth, against a wider `passthrough` too. The first entry is the default.
    gateway.reload(&config("passthrough: {'*.test': app}", &[entries[5], entries[0]])).await;
    assert_eq!(served("y.deep.wild.test").await, "wild");
    assert_eq!(served("other.example").await, "exact");
}

#[tokio::test]
async fn a_host_under_another_entry_than_the_sni_gets_421() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    ca.issue(&site, "site", &NAMES);
    let entries =
        ["*", "b.test", "*.wild.test", "*.wild.test", "x.wild.test"].map(|host| ("site", host));
    let gateway =
        site.start(&config("strict_sni: true", &entries).replace("BACKEND", &a.to_string())).await;
    let mut refused = 0.0;
    for (name, host, status) in [
        ("a.test", "a.test", 200),
        ("a.test", "unknown.test", 200),
        ("a.test", "b.test", 421),
        ("127.0.0.1", "a.test", 200),
        ("127.0.0.1", "b.test", 421),
        ("b.test", "B.Test.:8443", 200),
        ("b.test", "a.test", 421),
        ("y.wild.test", "z.deep.wild.test", 200),
        ("y.wild.test", "X.wild.test.:443", 421),
        ("x.wild.test", "y.wild.test", 421),
    ] {
        for version in [&TLS13, &TLS12] {
            let client = connector(&ca, version);
            let first = connect(&gateway, &client, name, "http/1.1").await;
            let over_http1 = Answer::over(first, &format!("GET /|Host: {host}")).await.status;
            let second = connect(&gateway, &client, name, "h2").await;
            assert_eq!(second.get_ref().1.handshake_kind(), Some(HandshakeKind::Resumed));
            let over_http2 = status_over(&http2(second).await, host).await;
            assert_eq!([over_http1, over_http2], [status; 2], "{host} over {name}");
            refused += if status == 421 { 2.0 } else { 0.0 };
        }
    }
    gateway.until_metric(r#"refusals_total{cause="misdirected"}"#, refused).await;
    let stream = connect(&gateway, &connector(&ca, &TLS13), "a.test", "http/1.1").await;
    assert_eq!(Answer::over(stream, "GET https://b.test/|Host: b.test").await.status, 421);

    assert_contains(&gateway.site.output(&["check"]).await, "with TLS and strict SNI");
    let explained =
        gateway.site.output(&["explain", "-H", "Host: b.test", "https://a.test/"]).await;
    assert_contains(&explained, "421 Misdirected Request");
    assert_contains(
        &gateway.site.output(&["explain", "https://b.test/"]).await,
        "the backend is sent",
    );
}

#[tokio::test]
async fn without_host_the_certificates_names_count_and_an_open_connection_follows_a_reload() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    ca.issue(&site, "first", &["a.test", "www.a.test"]);
    ca.issue(&site, "second", &["b.test", "*.wild.test"]);
    let config =
        |keys| config(keys, &[("first", ""), ("second", "")]).replace("BACKEND", &a.to_string());
    let gateway = site.start(&config("")).await;
    let client = http2(connect(&gateway, &connector(&ca, &TLS13), "a.test", "h2").await).await;
    assert_eq!(status_over(&client, "b.test").await, 200);
    gateway.reload(&config("strict_sni: true")).await;
    for (host, status) in [
        ("b.test", 421),
        ("x.wild.test", 421),
        ("www.a.test", 200),
        ("x.y.wild.test", 200),
        ("unknown.test", 200),
    ] {
        assert_eq!(status_over(&client, host).await, status, "{host}");
    }
}
