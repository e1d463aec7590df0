//! `limit_req` and `limit_conn`.

use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::through_both;
use crate::harness::*;

#[tokio::test]
#[ignore = "needs nginx"]
async fn rate_limits_refuse_the_same_requests() {
    let ([a], address) = (backends().await, unused_address());
    let http = format!(
        "map $request_method $writer {{ POST $binary_remote_addr; default ''; }}
        limit_req_zone $http_x_key zone=keys:1m rate=1r/m;
        limit_req_zone $server_name zone=site:1m rate=1r/m;
        limit_req_zone $writer zone=writes:1m rate=1r/m;
        limit_req_status 429;
        server {{
            listen {address};
            server_name a.test;
            limit_req zone=keys burst=2 nodelay;
            location /a {{ proxy_pass http://{a}; }}
            location /b {{ proxy_pass http://{a}; }}
            location /roomy {{ proxy_pass http://{a}; limit_req zone=keys burst=3 nodelay; }}
            location /both {{ proxy_pass http://{a}; limit_req zone=site burst=1 nodelay; limit_req zone=keys; }}
            location /form {{ proxy_pass http://{a}; limit_req zone=writes; }}
        }}"
    );
    let cases = [
        ("GET /a|X-Key: 1", "200"),
        ("GET /b|X-Key: 1", "200"),
        ("GET /roomy|X-Key: 1", "200"),
        ("GET /a|X-Key: 1", "429"),
        ("GET /roomy|X-Key: 1", "200"),
        ("GET /roomy|X-Key: 1", "429"),
        ("GET /a|X-Key: 2", "200"),
        ("GET /both|X-Key: 2", "429"),
        ("GET /both|X-Key: 3", "200"),
        ("GET /both|X-Key: 4", "200"),
        ("GET /both|X-Key: 5", "429"),
        ("POST /form", "200"),
        ("POST /form", "429"),
        ("GET /form", "200"),
        ("GET /form", "200"),
    ];
    let statuses = through_both(Site::new(), &http, async || {
        let mut statuses = Vec::new();
        for (request, _) in cases {
            statuses.push(Answer::of(address, request).await.status.to_string());
        }
        statuses
    })
    .await;
    assert_eq!(statuses, cases.map(|(_, status)| status));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn concurrency_limits_refuse_the_same_requests() {
    let ([a], address) = (backends().await, unused_address());
    a.always(Reply::ok().chunks(&["first", "never"], &Arc::default()));
    let http = format!(
        "limit_conn_zone $arg_key zone=keys:1m;
        limit_conn_status 429;
        proxy_buffering off;
        proxy_http_version 1.1;
        server {{
            listen {address};
            location /one {{ proxy_pass http://{a}; limit_conn keys 1; }}
            location /two {{ proxy_pass http://{a}; limit_conn keys 2; }}
        }}"
    );
    let statuses = through_both(Site::new(), &http, async || {
        let (mut statuses, mut held) = (Vec::new(), Vec::new());
        for target in ["/one?key=a", "/one?key=a", "/two?key=a", "/two?key=a", "/one?key=b"] {
            let mut client = TcpStream::connect(address).await.unwrap();
            let head = format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n");
            client.write_all(head.as_bytes()).await.unwrap();
            statuses.push(read_until(&mut client, "\r\n").await[9..12].to_owned());
            held.push(client);
        }
        statuses
    })
    .await;
    assert_eq!(statuses, ["200", "429", "200", "429", "200"]);
}
