//! A pool's `tls.subject_alt_names`.

use std::net::SocketAddr;

use tokio::io::AsyncWriteExt;

use crate::harness::*;

/// A backend that answers each request with the server name that its connection was opened for.
async fn serve_names(site: &Site, protocol: &'static [u8]) -> SocketAddr {
    let acceptor = tls_acceptor(site, "backend", protocol);
    serve_raw(move |socket| {
        let acceptor = acceptor.clone();
        async move {
            let Ok(mut stream) = acceptor.accept(socket).await else { return };
            let name = stream.get_ref().1.server_name().unwrap_or_default().to_owned();
            if protocol == b"h2" {
                let Ok(mut connection) = h2::server::handshake(stream).await else { return };
                while let Some(Ok((_, mut respond))) = connection.accept().await {
                    let mut body = respond.send_response(http::Response::new(()), false).unwrap();
                    body.send_data(name.clone().into_bytes().into(), true).unwrap();
                }
            } else {
                read_until(&mut stream, "\r\n\r\n").await;
                let response = format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{name}");
                let _ = stream.write_all(response.as_bytes()).await;
                let _ = stream.shutdown().await;
            }
        }
    })
    .await
}

#[tokio::test]
async fn a_backend_must_prove_a_listed_name_in_place_of_the_sni() {
    let (site, ca) = (Site::new(), Authority::new());
    Authority::new().issue(&site, "stranger", &[]);
    std::fs::rename(site.path("ca.pem"), site.path("other.pem")).unwrap();
    ca.issue_with(&site, "backend", &["api.shop.test", "*.wild.test"], |params| {
        params
            .subject_alt_names
            .push(rcgen::SanType::URI("spiffe://shop.test/api".try_into().unwrap()));
    });
    let (http1, http2) = (serve_names(&site, b"http/1.1").await, serve_names(&site, b"h2").await);
    let cases = [
        ("sni: sent.test, ca: ca.pem, subject_alt_names: [other.test, API.shop.test]", true),
        ("sni: sent.test, ca: ca.pem, subject_alt_names: ['spiffe://shop.test/api']", true),
        ("sni: sent.test, ca: ca.pem, subject_alt_names: [a.wild.test]", true),
        ("sni: sent.test, ca: ca.pem, subject_alt_names: ['*.shop.test']", true),
        (
            "sni: sent.test, ca: ca.pem, subject_alt_names: [a.b.wild.test, 'spiffe://shop.test/ap']",
            false,
        ),
        ("sni: api.shop.test, ca: ca.pem, subject_alt_names: [other.test]", false),
        ("sni: sent.test, ca: other.pem, subject_alt_names: [api.shop.test]", false),
    ];
    let (mut routes, mut pools, mut expected) = (String::new(), String::new(), Vec::new());
    for (backend, protocol) in [(http1, "http1"), (http2, "http2")] {
        for (index, (tls, passes)) in cases.into_iter().enumerate() {
            for (kind, check, refusal) in [("plain", "", 502), ("checked", "health_check: {}", 503)]
            {
                let name = format!("{protocol}-{kind}-{index}");
                routes += &format!("  - {{path: /{name}, pool: {name}}}\n");
                pools += &format!(
                    "  {name}: {{backends: [{backend}], protocol: {protocol}, tls: {{{tls}}}, {check}}}\n"
                );
                expected.push((name, if passes { 200 } else { refusal }));
            }
        }
    }
    let gateway = site.start(&format!("routes:\n{routes}pools:\n{pools}")).await;
    for (name, status) in expected {
        for _ in 0..2 {
            let answer = gateway.ask(&format!("GET /{name}")).await;
            assert_eq!(answer.status, status, "{name}");
            assert!(status != 200 || answer.body == "sent.test", "{name}: {}", answer.body);
        }
    }
    for (tls, why) in [
        ("subject_alt_names: [a.test], insecure_skip_verify: true", "proves nothing"),
        ("subject_alt_names: [10.0.0.1]", "expected a DNS name, or a URI"),
    ] {
        let config = with_pool(format!("backends: [{http1}], tls: {{{tls}}}"));
        assert_contains(&gateway.try_reload(&config).await.1, why);
    }
}
