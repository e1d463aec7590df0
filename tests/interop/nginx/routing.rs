//! Locations, rewrites, files and guards: what the client and the backend see of each request.

use std::fs;
use std::net::SocketAddr;

use super::through_both;
use crate::harness::*;

/// Each answers with its name, its target and these headers, and with any header that `X-Send` asks for.
pub async fn echoes<const N: usize>() -> [Backend; N] {
    let all = backends().await;
    for (backend, name) in all.iter().zip('A'..) {
        backend.behave(move |request| {
            let seen =
                ["host", "x-a", "x-b", "x-user"].map(|name| request.header(name).unwrap_or("-"));
            let status = request.header("x-status").map_or(200, |status| status.parse().unwrap());
            let reply =
                Reply::status(status).body(format!("{name} {} {}", request.path, seen.join(" ")));
            let sent = request.header("x-send").and_then(|line| line.split_once(": "));
            sent.into_iter().fold(reply, |reply, (name, value)| reply.header(name, value))
        });
    }
    all
}

/// Each proxy has its own pages for redirects and errors, so those count only if they are ours.
pub async fn seen(address: SocketAddr, request: &str) -> String {
    let answer = Answer::of(address, request).await;
    let names = [
        "location",
        "set-cookie",
        "cache-control",
        "x-added",
        "x-accel-expires",
        "www-authenticate",
    ];
    let headers = names
        .map(|name| answer.header(name).replace(&format!("http://a.test:{}", address.port()), ""));
    let is_stock =
        answer.body.contains("<center>") || answer.body.starts_with(&format!("{} ", answer.status));
    format!(
        "{request} -> {} {} [{}]",
        answer.status,
        if is_stock { "" } else { &answer.body },
        headers.join(";")
    )
}

/// `requests` has one a line. Gives what both did.
pub async fn compare(site: Site, address: SocketAddr, http: &str, requests: &str) -> String {
    let probe = async || {
        let mut outcomes = Vec::new();
        for request in requests.lines().map(str::trim) {
            outcomes.push(seen(address, request).await);
        }
        outcomes
    };
    through_both(site, http, probe).await.join("\n")
}

fn gets(paths: &str) -> String {
    paths.split_whitespace().map(|path| format!("GET {path}\n")).collect()
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn locations_and_rewrites_lead_where_they_did() {
    let ([a, b, c], address) = (echoes().await, unused_address());
    let http = format!(
        r#"map $http_x_side $side {{ default {a}; Blue {b}; ~^g(?<shade>.*) {c}; }}
        map $uri $moved {{ /was /is; ~^/were/(.*) /are/$1; }}
        server {{
            listen {address};
            if ($moved) {{ return 308 $moved$is_args$args; }}
            if ($http_user_agent ~* bot) {{ return 444; }}
            location / {{ location /admin/api/ {{ proxy_pass http://{b}; }} proxy_pass http://{a}; }}
            location /admin/ {{ deny all; }}
            location = /api {{ return 301 /api/; }}
            location /name {{ proxy_pass http://{b}/other/; }}
            location /slash/ {{ proxy_pass http://{b}/v2/; }}
            location ^~ /plain/ {{ proxy_pass http://{b}; location /plain/deep/ {{ proxy_pass http://{c}/; }} }}
            location ~* \.php$ {{ proxy_pass http://{c}; location ~ ^/x/ {{ return 410; }} }}
            location ~ /\.(?!well-known) {{ return 403; }}
            location = /one {{ proxy_pass http://{b}/two; }}
            location /raw/ {{ rewrite ^/raw/(.*) /$1 break; proxy_pass http://{b}$request_uri; }}
            location /cut/ {{ rewrite ^/cut/(?<id>\d+)/(.*) /$2?id=$id break; proxy_pass http://{b}/ignored/; }}
            location /last/ {{ rewrite ^/last/admin/(.*) /admin/$1 last; rewrite ^/last/one /hidden/one; rewrite ^/last/(.*)$ /slash/$1; }}
            location /out/ {{ rewrite ^/out/(.*) https://b.test/$1? permanent; }}
            location /side/ {{ set $tag "$arg_t-$cookie_c"; proxy_set_header X-A $tag; proxy_pass http://$side; }}
            location /if/ {{
                if ($request_method = DELETE) {{ proxy_pass http://{c}; }}
                if ($arg_stop != "") {{ return 200 "stopped by $arg_stop {{}}"; }}
                proxy_pass http://{b};
            }}
            location /teapot {{ error_page 418 = @named; return 418; }}
            location @named {{ proxy_pass http://{c}; }}
            location /hidden/ {{ internal; proxy_pass http://{c}; }}
            location /read/ {{ limit_except GET {{ deny all; }} proxy_pass http://{b}/; }}
            location /loop {{ rewrite ^ /loop last; }}
        }}
        server {{ listen {address}; server_name ~^(?<user>\w+)\.users\.test$; return 200 $user; }}
        server {{ listen {address}; server_name www.*; return 302 $scheme://a.test$request_uri; }}"#
    );
    let requests = gets(
        "/ /administer /admin/ /admin/api/x /api /api/users /name /names?q /name/x /slash /slash?q /slash/a%20b?q \
         /slash//a/../b /plain/a.php /plain/deep/a.php /plain/deep /a.PHP /x/a.php /slash/a.php /.git/x /.well-known/x \
         /one?q /raw/a?q /cut/7/a /cut/7/a?q=1 /cut/x /last/a?q /last/admin/x /last/one \
         /out/a%20b?q /was /was?q /were/x /if/ /if/?stop=me /teapot?q /hidden/x /read/a /loop",
    ) + "GET /side/?t=1|X-Side: blue|Cookie: c=2
        GET /side/|X-Side: green
        GET /side/
        DELETE /if/
        PUT /read/a|Content-Length: 0
        GET /|User-Agent: a Bot
        GET /|Host: ann.users.test
        GET /a?b|Host: www.any.test";
    let outcomes = compare(Site::new(), address, &http, &requests).await;
    for line in [
        "GET /admin/api/x -> 403",
        "GET /api/users -> 200 A",
        "GET /raw/a?q -> 200 B /raw/a?q",
        "a Bot -> 0",
    ] {
        assert_contains(&outcomes, line);
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn headers_and_redirects_are_edited_as_they_were() {
    let ([a, b], address) = (echoes().await, unused_address());
    let http = format!(
        "upstream app {{ server {a}; }}
        server {{
            listen {address};
            add_header Cache-Control public;
            add_header X-Added $request_method always;
            location / {{ proxy_pass http://app; }}
            location /in/ {{ proxy_pass http://app/v2/; proxy_cookie_path /v2/ /in/; proxy_cookie_domain app $host; }}
            location /own/ {{ proxy_pass http://app; proxy_redirect ~^http://app:\\d+/(.*) /own/$1; expires 1h; }}
            location /host/ {{
                proxy_pass http://{b};
                proxy_set_header Host $host;
                proxy_set_header X-A $proxy_add_x_forwarded_for;
                proxy_set_header X-B $remote_addr:$server_port$https;
                proxy_set_header X-User $http_x_absent;
            }}
        }}"
    );
    let requests = "GET /|X-Send: Cache-Control: private, no-store
        GET /|X-Status: 500|X-Send: Cache-Control: no-store
        GET /|X-Send: X-Accel-Expires: 1
        GET /|X-Status: 302|X-Send: Location: http://app/login?a
        GET /|X-Status: 302|X-Send: Location: http://other/login
        GET /in/|X-Status: 302|X-Send: Location: http://app/v2/login
        GET /in/|X-Status: 302|X-Send: Location: /v2/login
        GET /in/|X-Send: Set-Cookie: a=b; Path=/v2/x; Domain=app
        GET /own/|X-Status: 301|X-Send: Location: http://app:81/x?y
        GET /host/|Host: Shop.Example.com:8080|X-Forwarded-For: 192.0.2.1|X-User: forged";
    let outcomes = compare(Site::new(), address, &http, requests).await;
    assert_contains(&outcomes, "private, no-store | public;GET");
    assert_contains(&outcomes, "shop.example.com 192.0.2.1, 127.0.0.1 ");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn each_listener_trusts_whom_it_did() {
    let (trusting, wary) = (unused_address(), unused_address());
    let a = Backend::start('A', (own_ip(), 0).into()).await;
    a.behave(|request| {
        let told = ["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto"]
            .map(|h| request.header(h).unwrap());
        Reply::ok().body(told.join(" "))
    });
    let pass = format!(
        "location / {{ proxy_pass http://{a}; deny 10.9.9.9; allow 10.9.0.0/16; deny 10.0.0.0/8; }}
        proxy_set_header X-Forwarded-For $remote_addr;
        proxy_set_header X-Forwarded-Host $host;
        proxy_set_header X-Forwarded-Proto $scheme;"
    );
    let http = format!(
        "server {{ listen {trusting}; set_real_ip_from 127.0.0.0/8; real_ip_header X-Forwarded-For; real_ip_recursive on; {pass} }}
        server {{ listen {wary}; {pass} }}"
    );
    let outcomes = through_both(Site::new(), &http, async || {
        let mut outcomes = Vec::new();
        for address in [trusting, wary] {
            for client in ["1.1.1.1, 10.9.0.1", "10.9.9.9", "10.8.0.1", "11.0.0.1"] {
                let forged = "X-Forwarded-Host: forged|X-Forwarded-Proto: https";
                outcomes.push(
                    seen(address, &format!("GET /|X-Forwarded-For: {client}|{forged}")).await,
                );
            }
        }
        outcomes
    })
    .await;
    assert_contains(&outcomes[0], "200 10.9.0.1 a.test http");
    assert_contains(&outcomes[2], "403");
    assert_contains(&outcomes[6], "200 127.0.0.1 a.test http");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn files_and_error_pages_are_served_as_they_were() {
    let ([a], address, dead, site) =
        (echoes().await, unused_address(), unused_address(), Site::new());
    for directory in ["www/docs", "www/empty", "www/spa", "www/try/private", "assets"] {
        fs::create_dir_all(site.path(directory)).unwrap();
    }
    for name in "www/index.html www/docs/index.html www/50x.html www/spa/index.html www/spa/a.js www/try/a.txt \
        www/try/b.html www/try/private/c assets/a.css secret"
        .split(' ')
    {
        site.write(name, format!("file {name}"));
    }
    let root = site.path("").display().to_string();
    let http = format!(
        r"server {{
            listen {address};
            root {root}www;
            error_page 502 /50x.html;
            location /static/ {{ alias {root}assets/; add_header X-Added static; }}
            location /bare {{ alias {root}assets; }}
            location = /one.css {{ alias {root}assets/a.css; }}
            location ~ ^/v\d+/(.*)$ {{ alias {root}assets/$1; }}
            location /spa/ {{ try_files $uri /spa/index.html; }}
            location /try/ {{ try_files $uri $uri.html @app; add_header X-Added file; }}
            location /front/ {{ try_files $uri /try/none?from=$uri&$args; }}
            location /gone/ {{ try_files $uri =410; }}
            location /either/ {{ error_page 404 = @app; }}
            location @app {{ proxy_pass http://{a}; add_header X-Added app; }}
            location /dead/ {{ proxy_pass http://{dead}; }}
            location /closed/ {{ error_page 503 @sorry; return 503; }}
            location @sorry {{ return 503 sorry; }}
            location /paused/ {{ error_page 503 @pause; return 503; }}
            location @pause {{ rewrite ^(.*)$ /50x.html break; }}
            location /try/private/ {{ deny all; }}
            location = /get {{ rewrite ^ /try/$arg_f last; }}
            location /args/ {{ if ($arg_debug) {{ return 403; }} }}
        }}"
    );
    let requests = gets(
        "/ /index.html /docs /docs?q /docs/ /empty /empty/ /none /static/a.css /static/ /static/none /bare/a.css /bare \
         /one.css /v2/a.css /v2/none /spa/a.js /spa/users/1 /try/a.txt /try/b /try/none?q /try/ /front/x?q /gone/x \
         /either/x /dead/ /closed/ /paused/ /get?f=a.txt /get?f=private/c /args/?DEBUG=1&debug=0 /args/?debug&debug=1",
    ) + "POST /try/a.txt|Content-Length: 0
        POST /try/none|Content-Length: 0
        GET /static/a.css|Range: bytes=5-";
    let outcomes = compare(site, address, &http, &requests).await;
    for line in
        ["GET /spa/users/1 -> 200 file www/spa/index.html", "GET /dead/ -> 502 file www/50x.html"]
    {
        assert_contains(&outcomes, line);
    }
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn guards_and_retries_decide_as_they_did() {
    let ([a, b, sso, sick], address, site) = (echoes().await, unused_address(), Site::new());
    sso.behave(|request| match (request.header("cookie"), &*request.path) {
        (Some("ann"), "/verify") => {
            Reply::ok().header("X-Name", "ann").header("Set-Cookie", "fresh=1")
        }
        (Some("banned"), _) => Reply::status(403).body(""),
        (Some("broken"), _) => Reply::status(404),
        _ => Reply::status(401),
    });
    sick.always(Reply::status(503).body("sick"));
    site.write("htpasswd", "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n");
    let http = format!(
        "upstream limping {{ server {b} backup; server {sick} max_fails=0; }}
        server {{
            listen {address};
            location = /check {{ internal; proxy_pass http://{sso}/verify; proxy_pass_request_body off; }}
            location / {{
                auth_request /check;
                auth_request_set $name $upstream_http_x_name;
                auth_request_set $cookie $upstream_http_set_cookie;
                add_header Set-Cookie $cookie;
                proxy_set_header X-User $name;
                error_page 401 = @sign_in;
                proxy_pass http://{a};
            }}
            location @sign_in {{ return 302 /login?rd=$scheme://$host$request_uri; }}
            location /staff/ {{
                auth_basic 'Staff only';
                auth_basic_user_file htpasswd;
                proxy_set_header X-User $remote_user;
                proxy_pass http://{a};
                location /staff/open/ {{ auth_basic off; proxy_pass http://{a}; proxy_set_header X-User ''; }}
            }}
            location /retry/ {{ proxy_pass http://limping; proxy_next_upstream error timeout http_503; }}
        }}"
    );
    let requests = "GET /a?b&c|X-User: ann
        GET /|Cookie: ann|X-User: root
        GET /|Cookie: banned
        GET /|Cookie: broken
        GET /check|Cookie: ann
        GET /staff/
        GET /staff/|Authorization: Basic YW5uOnNlY3JldA==
        GET /staff/|Authorization: Basic YW5uOg==
        GET /staff/open/|X-User: root
        GET /retry/
        POST /retry/|Content-Length: 0";
    let outcomes = compare(site, address, &http, requests).await;
    for line in [
        "302  [/login?rd=http://a.test/a?b&c;",
        "- - ann [;fresh=1;",
        "GET /retry/ -> 200 B",
        "503 sick",
    ] {
        assert_contains(&outcomes, line);
    }
}
