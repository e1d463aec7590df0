//! NTLM and Negotiate, which sign in a connection.

use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::harness::*;

/// A sign-in takes two requests on one connection, which from then on gets that user's page.
async fn intranet() -> SocketAddr {
    serve_raw(async |socket| {
        let (mut socket, mut is_challenged, mut user) = (BufReader::new(socket), false, None);
        while socket.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty()) {
            let head = read_until(&mut socket, "\r\n\r\n").await.to_lowercase();
            let credentials = head.lines().find_map(|line| line.strip_prefix("authorization: "));
            match credentials.and_then(|value| value.split(' ').nth(1)) {
                Some("hello") => is_challenged = true,
                Some(name) if is_challenged => user = Some(name.to_owned()),
                _ => {}
            }
            let page = user.as_deref().unwrap_or("nobody");
            let response =
                format!("HTTP/1.1 200 OK\r\nX-User: {page}\r\nContent-Length: 0\r\n\r\n");
            socket.write_all(response.as_bytes()).await.unwrap();
        }
    })
    .await
}

enum Visitor {
    Http1(TcpStream),
    Http2(h2::client::SendRequest<bytes::Bytes>),
}

impl Visitor {
    async fn new(gateway: &Gateway, is_http2: bool) -> Self {
        if is_http2 {
            return Self::Http2(connect_http2(gateway).await);
        }
        Self::Http1(TcpStream::connect(gateway.address).await.unwrap())
    }

    /// Whose page it gets.
    async fn visit(&mut self, credentials: Option<String>) -> String {
        let (name, value) = credentials.map_or(("x-none", String::new()), |c| ("authorization", c));
        match self {
            Self::Http1(socket) => {
                let head = format!("GET / HTTP/1.1\r\nHost: a\r\n{name}: {value}\r\n\r\n");
                socket.write_all(head.as_bytes()).await.unwrap();
                let head = read_until(socket, "\r\n\r\n").await;
                head.lines().find_map(|line| line.strip_prefix("X-User: ")).expect(&head).into()
            }
            Self::Http2(client) => {
                let request = http::Request::get("http://a/").header(name, value).body(()).unwrap();
                let response = client.send_request(request, true).unwrap().0.await.unwrap();
                response.headers()["x-user"].to_str().unwrap().into()
            }
        }
    }
}

#[tokio::test]
async fn a_sign_in_completes_through_many_backends_and_serves_no_other_client() {
    let backends = [intranet().await, intranet().await, intranet().await];
    for keepalive in [true, false] {
        let pool = with_pool(format!("backends: {backends:?}, keepalive: {keepalive}"));
        let gateway = Gateway::start(&format!("{H2C}{pool}")).await;
        let mut users = Vec::new();
        for (name, scheme, is_http2) in [("u1", "NTLM", false), ("u2", "negotiate", true)] {
            let mut user = Visitor::new(&gateway, is_http2).await;
            assert_eq!(user.visit(Some(format!("{scheme} hello"))).await, "nobody");
            assert_eq!(user.visit(Some(format!("{scheme} {name}"))).await, name);
            users.push((name, user));
        }
        for round in 0..8 {
            let mut stranger = Visitor::new(&gateway, round % 2 == 0).await;
            for credentials in [None, Some("NTLM u3".into())] {
                assert_eq!(stranger.visit(credentials).await, "nobody");
            }
            for (name, user) in &mut users {
                assert_eq!(user.visit(None).await, *name);
            }
        }
    }
}

#[tokio::test]
async fn a_bound_client_leaves_a_drained_backend() {
    let [a, b] = backends().await;
    for backend in [&a, &b] {
        backend.always(Reply::ok().header("X-User", &backend.to_string()));
    }
    let gateway = Gateway::with_pool(format!("backends: [{a}, {b}]")).await;
    let mut user = Visitor::new(&gateway, false).await;
    let first = user.visit(Some("NTLM hello".into())).await;
    assert_eq!(gateway.cli(&format!("backend drain app {first}")).await.0, 0);
    let second = user.visit(None).await;
    assert_ne!(second, first);
    assert_eq!(gateway.cli(&format!("backend reset app {first}")).await.0, 0);
    assert_eq!([user.visit(None).await, user.visit(None).await], [&*second; 2]);
}
