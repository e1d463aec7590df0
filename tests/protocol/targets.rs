//! Request targets as real clients write them.

use crate::harness::*;

#[tokio::test]
async fn what_nginx_serves_is_served() {
    let [a, b] = backends().await;
    let gateway = Gateway::start(&format!(
        "{H2C}routes: [{{pool: a}}, {{path: /api, pool: b}}]\npools: {{a: {{backends: [{a}]}}, b: {{backends: [{b}]}}}}"
    ))
    .await;
    for (target, backend, sent) in [
        (&br#"/q?x=up{job="web"}"#[..], &a, "/q?x=up{job=%22web%22}"),
        (b"/<q>`?x=a>2&y=%3E`", &a, "/%3Cq%3E%60?x=a%3E2&y=%3E`"),
        (b"/caf\xe9?\xff", &a, "/caf%E9?%FF"),
        ("/café".as_bytes(), &a, "/café"),
        (b"/repo/./Packages", &a, "/repo/./Packages"),
        (b"//api/1", &b, "/api/1"),
        (b"/x/../api/2", &b, "/api/2"),
        (b"http://site/api/3?<", &b, "/api/3?%3C"),
    ] {
        let host = if target.starts_with(b"http") { "other" } else { "site" };
        let rest = format!(" HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        assert_contains(&gateway.raw([b"GET ", target, rest.as_bytes()].concat()).await, " 200 ");
        assert_eq!(backend.got(sent).pop().expect(sent).header("host"), Some("site"));
    }
    let mut client = connect_http2(&gateway).await;
    for (target, status) in [("//api/4", 200), ("/x/%2e%2e/api/4", 200), ("/x/..%2Fapi/4", 400)] {
        let request = http::Request::get(format!("http://site{target}")).body(()).unwrap();
        assert_eq!(client.send_request(request, true).unwrap().0.await.unwrap().status(), status);
    }
    assert_eq!(b.got("/api/4").len(), 2);
}
