//! Who the client is: forwarded headers and the PROXY protocol.

use crate::harness::*;

const CLAIMS: &str = "GET / HTTP/1.0\r\nHost: app.test\r\nX-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\n\
    X-Forwarded-Host: claimed.test\r\nForwarded: for=192.0.2.1\r\nX_Forwarded_For: 192.0.2.1\r\nX-Request-Id: claimed\r\n\r\n";

fn told(backend: &Backend) -> [String; 5] {
    let request = backend.got("/").pop().unwrap();
    let names =
        ["x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "forwarded", "x-request-id"];
    names.map(|name| request.header(name).unwrap_or("none").to_owned())
}

#[tokio::test]
async fn claims_are_believed_only_from_trusted_proxies() {
    let [a] = backends().await;
    let pool = with_pool(format!("backends: [{a}]"));
    let gateway = Gateway::start(&pool).await;
    gateway.raw(CLAIMS).await;
    assert_eq!(told(&a)[..4], ["127.0.0.1", "http", "app.test", "none"]);
    assert_eq!(told(&a)[4].len(), 32);
    assert!(!a.got("/")[0].head.contains("192.0.2.1"));

    gateway.reload(&format!("server: {{trusted_proxies: [127.0.0.0/8]}}\n{pool}")).await;
    gateway.raw(CLAIMS).await;
    assert_eq!(
        told(&a),
        ["192.0.2.1, 127.0.0.1", "https", "claimed.test", "for=192.0.2.1", "claimed"]
    );
}

#[tokio::test]
async fn the_proxy_header_is_mandatory_and_taken_only_from_trusted_proxies() {
    let [a] = backends().await;
    let config = |trusted: &str| {
        let listeners = "listeners: [{address: 127.0.0.1:0, proxy_protocol: true}]";
        format!(
            "{listeners}\nserver: {{trusted_proxies: [{trusted}]}}\n{}",
            with_pool(format!("backends: [{a}]"))
        )
    };
    let gateway = Gateway::start(&config("127.0.0.1")).await;
    let proxied = format!("PROXY TCP4 198.51.100.7 127.0.0.1 1234 80\r\n{CLAIMS}");
    assert_contains(&gateway.raw(&proxied).await, " 200 ");
    assert_eq!(told(&a)[..2], ["198.51.100.7", "http"]);
    assert_eq!(gateway.raw(CLAIMS).await, "");
    gateway.until_logged("it sent no PROXY header").await;

    gateway.reload(&config("192.0.2.0/24")).await;
    assert_eq!(gateway.raw(&proxied).await, "");
    gateway.until_logged("not in trusted_proxies").await;
}
