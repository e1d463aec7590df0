//! A pool's `proxy_protocol`.

use parking_lot::Mutex;
use tokio::net::UnixListener;

use super::*;

/// The PROXY header of each connection to a backend, in version 1's form and in order.
type Headers = Arc<Mutex<Vec<String>>>;

/// Reads a header of either version, and gives it as version 1 would have it.
async fn read_header(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let first = stream.read_u8().await.unwrap();
    if first == b'P' {
        return format!("P{}", line(stream).await.trim_end());
    }
    let mut bytes = vec![first; 16];
    stream.read_exact(&mut bytes[1..]).await.unwrap();
    bytes.resize(16 + usize::from(bytes[15]), 0);
    stream.read_exact(&mut bytes[16..]).await.unwrap();
    let header = ppp::v2::Header::try_from(&bytes[..]).unwrap();
    match (header.command, header.addresses) {
        (ppp::v2::Command::Proxy, ppp::v2::Addresses::IPv4(ends)) => {
            ppp::v1::Addresses::Tcp4(ends).to_string().trim_end().into()
        }
        (ppp::v2::Command::Local, _) => "PROXY UNKNOWN".into(),
        other => panic!("{other:?}"),
    }
}

/// A backend that notes each connection's header, and then has `serve` take the connection.
async fn behind_header<F: Future<Output = ()> + Send + 'static>(
    serve: impl Fn(TcpStream) -> F + Send + Sync + 'static,
) -> (SocketAddr, Headers) {
    let headers = Headers::default();
    let shared = Arc::new((headers.clone(), serve));
    let address = serve_raw(move |mut socket| {
        let shared = shared.clone();
        async move {
            let header = read_header(&mut socket).await;
            shared.0.lock().push(header);
            shared.1(socket).await;
        }
    });
    (address.await, headers)
}

/// Answers each request with 200, and keeps the connection whatever the request asks.
async fn answer_all(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    while !line(&mut stream).await.is_empty() {
        while line(&mut stream).await.len() > 1 {}
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await;
    }
}

async fn answer_all_in_http2(stream: impl AsyncRead + AsyncWrite + Unpin) {
    let mut connection = h2::server::handshake(stream).await.unwrap();
    while let Some(Ok((_, mut respond))) = connection.accept().await {
        respond.send_response(http::Response::new(()), true).unwrap();
    }
}

/// The header that names the client of `stream`.
fn header_for(stream: &TcpStream) -> String {
    let (from, to) = (stream.local_addr().unwrap(), stream.peer_addr().unwrap());
    format!("PROXY TCP4 {} {} {} {}", from.ip(), to.ip(), from.port(), to.port())
}

/// Sends a request with these further `fields`, which must get 200.
async fn get(stream: &mut TcpStream, fields: &str) {
    let request = format!("GET / HTTP/1.1\r\nHost: a.test\r\n{fields}\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    assert_contains(&read_until(stream, "\r\n\r\n").await, "HTTP/1.1 200");
}

/// Sends one request as a new client, and gives the header that names that client.
async fn get_from(last_octet: u8, gateway: &Gateway) -> String {
    let mut stream = connect_from(last_octet, gateway.address).await;
    get(&mut stream, "").await;
    header_for(&stream)
}

#[tokio::test]
async fn a_tcp_backend_learns_both_ends_and_a_check_names_no_client() {
    for version in ["v1", "v2"] {
        let (backend, headers) = behind_header(|socket| greet_and_echo(socket, "A")).await;
        let pool = format!(
            "backends: [{backend}], proxy_protocol: {version}, health_check: {{interval: 1h}}"
        );
        let gateway = Gateway::start(&with_listener("tcp: {pool: app}", pool)).await;
        eventually("the check has come", async || *headers.lock() == ["PROXY UNKNOWN"]).await;
        let mut stream = connect_from(7, gateway.address).await;
        assert_eq!(line(&mut stream).await, "A");
        assert_eq!(headers.lock()[1..], [header_for(&stream)]);
    }
}

#[tokio::test]
async fn an_incoming_header_is_what_allow_and_a_backend_on_a_unix_socket_go_by() {
    let site = Site::new();
    let backend = UnixListener::bind(site.path("db.sock")).unwrap();
    let keys = "tcp: {pool: app}, proxy_protocol: true, trusted_proxies: [127.0.0.1], \
                allow: [10.0.0.0/8]";
    let config = with_listener(keys, "backends: ['unix:db.sock'], proxy_protocol: v2");
    let gateway = site.start(&config).await;
    let mut denied = connect_from(1, gateway.address).await;
    denied.write_all(b"PROXY TCP4 11.0.0.1 10.9.9.9 1234 5432\r\n").await.unwrap();
    assert_eq!(line(&mut denied).await, "");

    let header = "PROXY TCP4 10.0.0.1 10.9.9.9 1234 5432";
    let mut stream = connect_from(1, gateway.address).await;
    stream.write_all(format!("{header}\r\nfirst\n").as_bytes()).await.unwrap();
    let (mut accepted, _) = backend.accept().await.unwrap();
    assert_eq!(read_header(&mut accepted).await, header);
    assert_eq!(line(&mut accepted).await, "first");
}

#[tokio::test]
async fn no_connection_carries_a_second_clients_request_over_any_protocol() {
    for (is_http2, has_tls) in [(false, false), (false, true), (true, false), (true, true)] {
        let (site, ca) = (Site::new(), Authority::new());
        ca.issue(&site, "back", &["back.test"]);
        let acceptor = tls_acceptor(&site, "back", if is_http2 { b"h2" } else { b"http/1.1" });
        let (backend, headers) = behind_header(move |socket| {
            let acceptor = acceptor.clone();
            async move {
                let stream = match has_tls {
                    true => {
                        tokio_util::either::Either::Left(acceptor.accept(socket).await.unwrap())
                    }
                    false => tokio_util::either::Either::Right(socket),
                };
                if is_http2 { answer_all_in_http2(stream).await } else { answer_all(stream).await }
            }
        })
        .await;
        let pool = format!(
            "backends: [{backend}], proxy_protocol: v2, health_check: {{interval: 1h}}, \
             protocol: http{}{}",
            if is_http2 { 2 } else { 1 },
            if has_tls { ", tls: {ca: ca.pem, sni: back.test}" } else { "" },
        );
        let gateway = site.start(&with_pool_on_one_thread(pool)).await;
        let expected =
            ["PROXY UNKNOWN".into(), get_from(2, &gateway).await, get_from(3, &gateway).await];
        assert_eq!(*headers.lock(), expected, "HTTP/2: {is_http2}, TLS: {has_tls}");
    }
}

#[tokio::test]
async fn subrequests_and_mirrors_name_the_client_too() {
    let (backend, headers) = behind_header(answer_all).await;
    let config =
        with_pool_on_one_thread(format!("backends: [{backend}], proxy_protocol: v1")).replace(
            "[{pool: app",
            "[{auth: {pool: app, path: /auth}, mirror: {pool: copy}, pool: app",
        ) + &format!("  copy: {{backends: [{backend}], proxy_protocol: v2}}\n");
    let gateway = Gateway::start(&config).await;
    for client in [2, 3] {
        let expected = get_from(client, &gateway).await;
        eventually("the copy has come", async || headers.lock().len() == 3).await;
        assert_eq!(std::mem::take(&mut *headers.lock()), vec![expected; 3]);
    }
}

#[tokio::test]
async fn a_signed_in_connection_is_kept_only_for_the_client_that_it_has_named() {
    let (backend, headers) = behind_header(answer_all).await;
    let config = with_pool_on_one_thread(format!("backends: [{backend}], proxy_protocol: v1"))
        .replace("threads: 1", "threads: 1, trusted_proxies: [127.0.0.1]");
    let gateway = Gateway::start(&config).await;
    let mut proxy = connect_from(1, gateway.address).await;
    for client in [1, 1, 2] {
        let fields = format!("Authorization: NTLM abc\r\nX-Forwarded-For: 10.0.0.{client}\r\n");
        get(&mut proxy, &fields).await;
    }
    let port = gateway.address.port();
    let expected = [1, 2].map(|client| format!("PROXY TCP4 10.0.0.{client} 127.0.0.1 0 {port}"));
    assert_eq!(*headers.lock(), expected);
}
