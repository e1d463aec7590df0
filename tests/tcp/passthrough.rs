//! `tls.passthrough`.

use std::time::Duration;

use super::*;

/// A client's first flight of TLS, for `name`.
fn hello(name: &'static str) -> Vec<u8> {
    let config = tls_client(&Authority::new());
    let mut session = rustls::ClientConnection::new(config, name.try_into().unwrap()).unwrap();
    let mut bytes = Vec::new();
    session.write_tls(&mut bytes).unwrap();
    bytes
}

/// The same handshake message as `hello`, in records of `size` bytes.
fn in_records(hello: &[u8], size: usize) -> Vec<u8> {
    let record = |part: &[u8]| [&hello[..3], &(part.len() as u16).to_be_bytes(), part].concat();
    hello[5..].chunks(size).flat_map(record).collect()
}

#[tokio::test]
async fn some_names_pass_unopened_while_others_end_here() {
    let (site, own_ca, backends_ca) = (Site::new(), Authority::new(), Authority::new());
    backends_ca.issue(&site, "git", &["git.test", "a.b.apps.test"]);
    own_ca.issue(&site, "shop", &["shop.apps.test"]);
    let backend = tls_greeter(&site, "git").await;
    let keys = "tls: {certificates: [{cert: shop.pem, key: shop.key}], \
                passthrough: {Git.Test: app, '*.apps.test': app}}";
    let config = with_listener(keys, format!("backends: [{backend}], tls: {{}}"))
        + "routes: [{respond: {body: here}}]\nserver: {drain_timeout: 0s}\n";
    let gateway = site.start(&config).await;

    let mut kept = connect_tls(gateway.address, &backends_ca, "git.test").await.unwrap();
    assert_eq!(line(&mut kept).await, "git");
    drop(connect_tls(gateway.address, &backends_ca, "a.b.apps.test").await.unwrap());
    assert_eq!(gateway.log_line(1).await["host"], "a.b.apps.test");
    let client = own_ca.client().resolve("shop.apps.test", gateway.address).build().unwrap();
    let url = format!("https://shop.apps.test:{}/", gateway.address.port());
    let response = client.get(url).send().await.unwrap();
    assert_eq!(response.version(), reqwest::Version::HTTP_2);
    assert_eq!(response.text().await.unwrap(), "here");

    // This closes the connections whose TLS has ended here, and has no bearing on the others.
    let mut opened = connect_tls(gateway.address, &own_ca, "shop.apps.test").await.unwrap();
    gateway.reload(&config.replace("passthrough:", "client_ca: ca.pem, passthrough:")).await;
    assert_eq!(line(&mut opened).await, "");
    assert_echoes(&mut kept).await;
}

#[tokio::test]
async fn a_hello_in_pieces_reaches_the_backend_byte_for_byte() {
    let backend = greeter("A").await;
    let keys = "tls: {passthrough: {git.test: app}}";
    let gateway = Gateway::start(&with_listener(keys, format!("backends: [{backend}]"))).await;
    let sent = in_records(&hello("git.test"), 100);
    let mut stream = connect_from(1, gateway.address).await;
    stream.set_nodelay(true).unwrap();
    for piece in [&sent[..1], &sent[1..7], &sent[7..150], &sent[150..]] {
        stream.write_all(piece).await.unwrap();
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    stream.shutdown().await.unwrap();
    let mut echoed = Vec::new();
    stream.read_to_end(&mut echoed).await.unwrap();
    assert_eq!(echoed, [b"A\n", &sent[..]].concat());
    let (_, shown) = gateway.admin_get("/api/v1/config").await;
    assert_contains(&shown, r#""git.test":"app""#);
}

#[tokio::test]
async fn a_hello_that_is_unknown_too_large_or_too_slow_reaches_no_backend() {
    let backend = greeter("A").await;
    let config =
        with_listener("tls: {passthrough: {git.test: app}}", format!("backends: [{backend}]"))
            + "server: {max_header_size: 4KiB, client_timeouts: {head: 300ms}}\n";
    let gateway = Gateway::start(&config).await;
    let known = hello("git.test");
    for sent in [&hello("other.test"), &in_records(&known, 2), &known[..50], b"GET / HTTP/1.1\r\n"]
    {
        let mut stream = connect_from(1, gateway.address).await;
        stream.write_all(sent).await.unwrap();
        assert_eq!(line(&mut stream).await, "");
    }
    gateway.until_metric(r#"refusals_total{cause="no_route"}"#, 2.0).await;
    gateway.until_metric(r#"refusals_total{cause="tls"}"#, 1.0).await;
    assert_eq!(gateway.metric("tcp_connections_total").await, Some(0.0));
}

#[tokio::test]
async fn with_tcp_and_no_certificate_all_else_goes_to_its_pool_unopened() {
    let (a, b) = (greeter("A").await, greeter("B").await);
    let keys = "tcp: {pool: app}, tls: {passthrough: {git.test: git}}";
    let config =
        with_listener(keys, format!("backends: [{a}]")) + &format!("  git: {{backends: [{b}]}}\n");
    let gateway = Gateway::start(&config).await;
    for (sent, backend) in
        [(hello("git.test"), "B"), (hello("other.test"), "A"), (b"SSH-2.0-x\r\n".into(), "A")]
    {
        let mut stream = connect_from(1, gateway.address).await;
        stream.write_all(&sent).await.unwrap();
        assert_eq!(line(&mut stream).await, backend);
        let mut echoed = vec![0; sent.len()];
        stream.read_exact(&mut echoed).await.unwrap();
        assert_eq!(echoed, sent);
    }
}
