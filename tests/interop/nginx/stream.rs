//! `stream` blocks.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use super::file_through_each;
use crate::harness::*;

/// Where Debian keeps the module. Other builds have it inside.
const MODULE: &str = "/usr/lib/nginx/modules/ngx_stream_module.so";

async fn text(client: reqwest::ClientBuilder, url: String) -> String {
    match client.build().unwrap().get(url).send().await {
        Ok(response) => response.text().await.unwrap(),
        Err(_) => "closed".into(),
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn connections_go_where_they_did() {
    let ([a, b, c], site, authority) = (backends().await, Site::new(), Authority::new());
    let [plain, by_name, git, other] = [(); 4].map(|()| unused_address());
    authority.issue(&site, "site", &["git.test", "shop.test"]);
    let module =
        if Path::new(MODULE).exists() { format!("load_module {MODULE};") } else { String::new() };
    let file = format!(
        "{module} events {{}} stream {{
            upstream both {{ server {a} weight=2; server {b}; }}
            map $ssl_preread_server_name $to {{ git.test {git}; default {other}; }}
            ssl_certificate site.pem; ssl_certificate_key site.key; set_real_ip_from 127.0.0.1;
            server {{ listen {plain}; proxy_pass both; deny 127.0.0.2; }}
            server {{ listen {by_name}; ssl_preread on; proxy_pass $to; proxy_protocol on; }}
            server {{ listen {git} ssl proxy_protocol; proxy_pass {c}; deny 127.0.0.2; }}
            server {{ listen {other} ssl proxy_protocol; proxy_pass {a}; }}
        }}"
    );
    let from = |last| IpAddr::from([127, 0, 0, last]);
    let by_tls = async |host: &str, last, address: SocketAddr| {
        let client = authority.client().resolve(host, address).local_address(from(last));
        text(client.http1_only(), format!("https://{host}:{}/", address.port())).await
    };
    let (expected, found, import) = file_through_each(site, &file, async || {
        let mut outcomes = Vec::new();
        for last in [1, 1, 1, 2] {
            outcomes
                .push(text(client().local_address(from(last)), format!("http://{plain}/")).await);
        }
        for (host, last) in [("git.test", 3), ("git.test", 2), ("shop.test", 2)] {
            outcomes.push(by_tls(host, last, by_name).await);
        }
        outcomes
    })
    .await;
    assert!(import.report.starts_with("routing is as in nginx; access is as"), "{}", import.report);
    assert_eq!(expected, ["A", "B", "A", "closed", "C", "closed", "A"]);
    assert_eq!(found, expected, "{}", import.yaml);
}
