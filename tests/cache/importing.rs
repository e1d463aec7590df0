//! `evenkeel import-nginx`, on `proxy_cache`.

use serde_yaml::Value;

use super::*;
use crate::cli::import_nginx::Import;

const ZONE: &str =
    "proxy_cache_path /var/cache/nginx keys_zone=pages:10m max_size=100m inactive=2h;";

fn import(site: &Site, server: &str) -> Import {
    Import::of(site.write("nginx.conf", format!("{ZONE} server {{ {server} }}")), "nginx.conf")
}

#[tokio::test]
async fn an_ordinary_cache_carries_over() {
    let ([a], site, address) = (backends().await, Site::new(), unused_address());
    let server = format!(
        "listen {address};
        proxy_set_header X-Real-IP $remote_addr;
        proxy_cache pages;
        proxy_cache_key $scheme$host$request_uri;
        proxy_cache_valid 200 302 10m;
        proxy_cache_use_stale error timeout http_502;
        proxy_cache_lock on;
        proxy_cache_bypass $http_upgrade;
        location / {{ proxy_pass http://{a}; }}
        location /live {{ proxy_cache off; proxy_pass http://{a}; }}"
    );
    let Import { code, yaml, report } = import(&site, &server);
    assert!(code == 0 && !report.contains("dropped"), "{report}");
    assert_contains(&yaml, "size: 100MiB");
    assert_contains(&yaml, "cache: {ttl: 10m, stale_if_error: 2h}");
    let gateway = site
        .start(&yaml.replace("server:\n", &format!("server:\n  fast_path: {}\n", has_fast_path())))
        .await;
    let cases = [("GET /", "200 A", STORED), ("GET /", "200 A", HIT), ("GET /live", "200 A", "")];
    assert_cached(&gateway, &cases).await;
}

#[test]
fn a_cache_that_could_share_more_than_in_nginx_is_left_out() {
    for (directive, has_cache) in [
        ("", true),
        ("proxy_cache_key \"${host}${request_uri}\";", true),
        ("proxy_cache_key $host$request_uri$cookie_user;", false),
        ("proxy_no_cache $cookie_session;", false),
        ("proxy_cache_bypass $http_authorization $arg_fresh;", false),
        ("proxy_no_cache 1;", false),
    ] {
        let location =
            format!("location / {{ proxy_pass http://10.0.0.1; proxy_cache pages; {directive} }}");
        let Import { yaml, report, .. } = import(&Site::new(), &location);
        let routes = &serde_yaml::from_str::<Value>(&yaml).unwrap()["routes"];
        assert_eq!(routes[0].get("cache").is_some(), has_cache, "{directive}");
        assert_eq!(report.contains("so its routes have no cache"), !has_cache, "{report}");
    }
}
