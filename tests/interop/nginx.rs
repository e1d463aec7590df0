//! The same requests through a real nginx and through the gateway, on the file imported from it.

mod applications;
mod generated;
mod limits;
mod routing;
mod scripts;
mod stream;

use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

use reqwest::redirect::Policy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::cli::import_nginx::Import;
use crate::harness::*;

/// For a file that carries over whole. Returns what both gave.
pub async fn through_both(
    site: Site,
    http: &str,
    probe: impl AsyncFn() -> Vec<String>,
) -> Vec<String> {
    let (expected, found, import) = through_each(site, http, probe).await;
    assert!(import.report.starts_with("routing is as in nginx; access is as"), "{}", import.report);
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found, expected, "nginx's is on the right, and the file is:\n{}", import.yaml);
    }
    found
}

/// Writes `nginx.conf` with `http` as its block, and returns once nginx listens.
pub async fn start_nginx(site: &Site, http: &str) -> Process {
    start_nginx_on(site, &file_with(http)).await
}

fn file_with(http: &str) -> String {
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|module| format!("{module}_temp_path {module};"))
        .concat();
    format!("events {{}}\nhttp {{ access_log off; {paths}\n{http}\n}}")
}

async fn start_nginx_on(site: &Site, file: &str) -> Process {
    let own = "daemon off; master_process off; pid nginx.pid; error_log stderr;";
    site.write("nginx.conf", format!("{own} {file}\n"));
    let mut command = Command::new("nginx");
    command.arg("-p").arg(site.path("")).args(["-e", "stderr", "-c", "nginx.conf"]);
    let mut nginx = Process::spawn(&mut command);
    eventually("nginx listens", async || {
        assert!(!nginx.has_exited(), "nginx has exited");
        // It writes this file once every address is bound.
        site.path("nginx.pid").exists()
    })
    .await;
    nginx
}

/// Runs `probe` against nginx with `http` as its block, and then against the gateway on the same
/// addresses.
async fn through_each(
    site: Site,
    http: &str,
    probe: impl AsyncFn() -> Vec<String>,
) -> (Vec<String>, Vec<String>, Import) {
    file_through_each(site, &file_with(http), probe).await
}

/// The same, for a whole `file`.
async fn file_through_each(
    site: Site,
    file: &str,
    probe: impl AsyncFn() -> Vec<String>,
) -> (Vec<String>, Vec<String>, Import) {
    let nginx = start_nginx_on(&site, file).await;
    let expected = probe().await;
    drop(nginx);

    let import = Import::of(&site, "nginx.conf");
    assert_eq!(import.code, 0, "{}", import.report);
    let _gateway = site.start(&import.yaml).await;
    (expected, probe().await, import)
}

/// Each answers with its name and what it was sent.
async fn mirrors<const N: usize>() -> [Backend; N] {
    let all = backends().await;
    for (backend, name) in all.iter().zip('A'..) {
        backend.behave(move |request| {
            let headers = ["host", "x-team", "x-debug"].map(|h| request.header(h).unwrap_or("-"));
            let (path, size) = (&request.path, request.body.len());
            let body = format!("{name} {path} {} {size}", headers.join(" "));
            Reply::ok().header("X-Powered-By", "tests").body(body)
        });
    }
    all
}

/// Error pages are each proxy's own, so only their status counts.
async fn outcome(request: reqwest::RequestBuilder) -> String {
    let response = request.header("x-debug", "on").send().await.unwrap();
    let status = response.status().as_u16();
    let headers = ["location", "x-frame-options", "x-powered-by"]
        .map(|name| response.headers().get(name).map_or("-", |value| value.to_str().unwrap()))
        .join(" ");
    match status {
        200 => format!("200 {} | {headers}", response.text().await.unwrap()),
        300..400 => format!("{status} {headers}"),
        _ => status.to_string(),
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn hosts_paths_and_headers_lead_where_they_did() {
    let ([a, b, c, d], site, address) = (mirrors().await, Site::new(), unused_address());
    site.write("headers.conf", "proxy_set_header Host $http_host;\r\nproxy_set_header X-Debug '';");
    let http = format!(
        "upstream app {{ server {a}; }}
        proxy_set_header X-Team everyone;
        add_header X-Frame-Options DENY;
        server {{
            listen {address};
            server_name shop.test *.eu.test;
            location / {{ proxy_pass http://app; }}
            location /api/ {{
                include headers.conf;
                proxy_pass http://{b}/;
                location /api/v2/ {{ proxy_pass http://{c}; add_header X-Frame-Options SAMEORIGIN; }}
            }}
            location ^~ /same/ {{ proxy_pass http://{c}/same/; proxy_hide_header X-Powered-By; }}
            location /cut/ {{ rewrite ^/cut/(.*)$ /$1 break; proxy_pass http://{b}; }}
            location '/a b/' {{ proxy_pass http://{d}; proxy_set_header Host fixed.test; }}
        }}
        server {{ listen {address} default_server; location / {{ proxy_pass http://{d}; }} }}
        server {{ listen {address}; server_name .blog.test; location / {{ proxy_pass http://{b}; }} }}
        server {{ listen {address}; server_name old.test; return 301 http://shop.test$request_uri; }}"
    );
    let client = client().redirect(Policy::none()).build().unwrap();
    let hosts = "shop.test SHOP.test:81 a.b.eu.test eu.test blog.test x.blog.test old.test";
    let paths = "/ /x?y=%2F /api/ /api/users?id=1 /%61pi/users /apiary /api/v2/users /same/x \
        /cut/x?y /a%20b/c";
    let outcomes = through_both(site, &http, async || {
        let mut outcomes = Vec::new();
        for host in hosts.split(' ') {
            for path in paths.split(' ') {
                let request = client.get(format!("http://{address}{path}")).header("host", host);
                outcomes.push(format!("{host}{path}: {}", outcome(request).await));
            }
        }
        outcomes
    })
    .await
    .join("\n");
    assert_contains(&outcomes, "shop.test/: 200 A / app everyone on 0 | - DENY tests");
    assert_contains(&outcomes, "shop.test/api/users?id=1: 200 B /users?id=1 shop.test - - 0");
    assert_contains(&outcomes, "old.test/x?y=%2F: 301 http://shop.test/x?y=%2F DENY");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn upstreams_share_and_fail_over_as_they_did() {
    let ([a, b, c, d, e], address) = (backends().await, unused_address());
    let (dead, also_dead) = (unused_address(), unused_address());
    let http = format!(
        "upstream weighted {{
            server {a} weight=5; server {b}; server {c}; server {d} backup; server {e} down;
            keepalive 8;
        }}
        upstream failing {{ server {dead}; server {also_dead}; server {d} backup; }}
        upstream limping {{ least_conn; server {dead} max_fails=2; server {b}; }}
        upstream gone {{ server {dead}; }}
        upstream by_ip {{ ip_hash; server {a}; server {b}; server {c}; }}
        upstream by_user {{ hash $http_x_user; server {a}; server {b}; server {c}; }}
        server {{
            listen {address};
            location /weighted/ {{ proxy_pass http://weighted; }}
            location /failing/ {{ proxy_pass http://failing; }}
            location /limping/ {{ proxy_pass http://limping; }}
            location /gone/ {{ proxy_pass http://gone; }}
            location /by_ip/ {{ proxy_pass http://by_ip; }}
            location /by_user/ {{ proxy_pass http://by_user; }}
        }}"
    );
    let order = async |pool: &str, count| {
        let mut order = String::new();
        for _ in 0..count {
            let request = CLIENT.get(format!("http://{address}/{pool}/")).header("x-user", "ann");
            let response = request.send().await.unwrap();
            order += &match response.status().as_u16() {
                200 => response.text().await.unwrap(),
                status => status.to_string(),
            };
        }
        order
    };
    // Which backend a key gets is each proxy's own choice.
    let spread = async |pool| Gateway::tally(&order(pool, 9).await)[1..].to_owned();
    let outcomes = through_both(Site::new(), &http, async || {
        vec![
            order("weighted", 14).await,
            order("failing", 4).await,
            order("limping", 4).await,
            order("gone", 1).await,
            spread("by_ip").await,
            spread("by_user").await,
        ]
    })
    .await;
    assert_eq!(outcomes, ["AABACAAAABACAA", "DDDD", "BBBB", "502", "9", "9"]);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn consistent_hash_puts_each_key_where_it_was() {
    let ([a, b, c, d, e], address, dead) = (backends().await, unused_address(), unused_address());
    let keys = "uri request_uri host remote_addr binary_remote_addr http_x_user cookie_id";
    let servers = format!(
        "server {c} weight=3; server {a}; server {dead}; server {b} weight=2; server {e} down; \
         server {d}; server {a};"
    );
    let each = |text: &dyn Fn(&str) -> String| keys.split(' ').map(text).collect::<String>();
    let http = format!(
        "{} server {{ listen {address}; {} }}",
        each(&|key| format!("upstream {key} {{ hash ${key} consistent; {servers} }}\n")),
        each(&|key| format!("location /{key}/ {{ proxy_pass http://{key}; }}\n")),
    );
    let clients: Vec<_> = (1..=100)
        .map(|n| client().local_address(IpAddr::from([127, 0, 0, n])).build().unwrap())
        .collect();
    let outcomes = through_both(Site::new(), &http, async || {
        let mut outcomes = Vec::new();
        for key in keys.split(' ') {
            let mut places = String::new();
            for (n, client) in clients.iter().enumerate() {
                let request = (client.get(format!("http://{address}/{key}/a%20b//c%2F{n}?q={n}")))
                    .header("host", format!("Site-{n}.test:81"))
                    .header("x-user", format!("user {n}"))
                    .header("cookie", format!("idea=1; theme=dark, ID = {n} ; a=b"))
                    .header("connection", "close");
                places += &request.send().await.unwrap().text().await.unwrap();
            }
            outcomes.push(format!("{key}: {places}"));
        }
        outcomes
    })
    .await;
    for places in outcomes {
        assert!(["B", "C"].iter().all(|name| places.contains(name)) && !places.contains('E'));
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn body_limits_and_timeouts_hold_as_they_did() {
    let ([a, silent], address) = (backends().await, unused_address());
    silent.always(Reply::never());
    let http = format!(
        "server {{
            listen {address};
            location / {{ proxy_pass http://{a}; }}
            location /small/ {{ proxy_pass http://{a}; client_max_body_size 1k; }}
            location /any/ {{ proxy_pass http://{a}; client_max_body_size 0; }}
            location /silent/ {{ proxy_pass http://{silent}; proxy_read_timeout 100ms; }}
        }}"
    );
    let cases = [
        ("small", 1_024, "200"),
        ("small", 1_025, "413"),
        ("usual", 1 << 20, "200"),
        ("usual", (1 << 20) + 1, "413"),
        ("any", 2 << 20, "200"),
        ("silent", 0, "504"),
    ];
    let outcomes = through_both(Site::new(), &http, async || {
        let mut statuses = Vec::new();
        for (path, size, status) in cases {
            // A body that is refused is only declared, since sending it would race with the refusal.
            let body = "x".repeat(if status == "413" { 0 } else { size });
            let head = format!("POST /{path}/ HTTP/1.1\r\nHost: a\r\nContent-Length: {size}");
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
            let mut start = [0; "HTTP/1.1 200".len()];
            let read = timeout(Duration::from_secs(30), stream.read_exact(&mut start));
            read.await.unwrap().unwrap();
            statuses.push(String::from_utf8_lossy(&start["HTTP/1.1 ".len()..]).into_owned());
        }
        statuses
    })
    .await;
    assert_eq!(outcomes, cases.map(|(_, _, status)| status));
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn certificates_and_redirects_to_https_work_as_they_did() {
    let ([a, b], site, authority) = (mirrors().await, Site::new(), Authority::new());
    let (plain, secure) = (unused_address(), unused_address());
    authority.issue(&site, "shop", &["shop.test", "www.shop.test"]);
    authority.issue(&site, "blog", &["blog.test"]);
    let http = format!(
        "proxy_set_header Host $http_host;
        proxy_set_header X-Team $http_x_team;
        server {{
            listen {secure} ssl; server_name shop.test www.shop.test;
            ssl_certificate shop.pem; ssl_certificate_key shop.key;
            location / {{ proxy_pass http://{a}; }}
            location /login/ {{ proxy_pass http://{b}/; }}
        }}
        server {{
            if ($host = www.shop.test) {{ return 301 https://$host$request_uri; }}
            if ($host = shop.test) {{ return 301 https://$host$request_uri; }}
            listen {plain}; server_name shop.test www.shop.test;
            return 404;
        }}
        server {{
            listen {plain}; listen {secure} ssl; server_name blog.test;
            ssl_certificate blog.pem; ssl_certificate_key blog.key;
            location / {{ proxy_pass http://{b}; }}
            location /login/ {{
                if ($scheme = http) {{ return 302 https://$host$request_uri; }}
                proxy_pass http://{b};
            }}
        }}"
    );
    let outcomes = through_both(site, &http, async || {
        let mut outcomes = Vec::new();
        for (scheme, address) in [("http", plain), ("https", secure)] {
            for host in ["shop.test", "blog.test"] {
                let client = authority.client().redirect(Policy::none()).resolve(host, address);
                let client = client.http1_only().build().unwrap();
                for path in ["/a?b", "/login/"] {
                    let url = format!("{scheme}://{host}:{}{path}", address.port());
                    outcomes.push(outcome(client.get(url).header("x-team", "own")).await);
                }
            }
        }
        outcomes
    })
    .await;
    assert_eq!(outcomes[0], "301 https://shop.test/a?b - -");
    assert_eq!(outcomes[1], "301 https://shop.test/login/ - -");
    assert_eq!(outcomes[3], "302 https://blog.test/login/ - -");
    assert_contains(&outcomes[4], "200 A /a?b shop.test:");
    assert_contains(&outcomes[7], "200 B /login/ blog.test:");
}
