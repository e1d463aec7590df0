//! What the files that applications ship ask of nginx, each in a few lines.

use super::routing::{compare, echoes};
use super::through_both;
use crate::harness::*;

#[tokio::test]
#[ignore = "needs nginx"]
async fn an_outside_host_gets_none_of_the_clients_headers() {
    let ([outside], address) = (backends().await, unused_address());
    outside.behave(|request| {
        let names = ["host", "cookie", "authorization", "x-forwarded-for", "x-own", "x-request-id"];
        Reply::ok().body(names.map(|name| request.header(name).unwrap_or("-")).join(" "))
    });
    let http = format!(
        "server {{ listen {address}; location / {{
            proxy_pass_request_headers off; proxy_set_header X-Own 1; proxy_pass http://{outside}; }} }}"
    );
    let request = "GET /|Cookie: a=1|Authorization: Bearer t|X-Forwarded-For: 10.0.0.1|X-Own: 2";
    let probe = async || vec![Answer::of(address, request).await.body];
    assert_eq!(through_both(Site::new(), &http, probe).await, [format!("{outside} - - - 1 -")]);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn an_auth_request_may_reach_its_service_through_try_files() {
    let ([app], address) = (backends().await, unused_address());
    app.behave(|request| match (&*request.path, request.header("cookie")) {
        ("/check" | "/ask", None) => Reply::status(401).body(""),
        (path, _) => Reply::ok().body(path),
    });
    let http = format!(
        "server {{ listen {address}; root www;
            location @app {{ proxy_pass http://{app}; }}
            location = /check {{ internal; try_files /dev/null @app; }}
            location = /ask {{ internal; try_files $uri @app; }}
            location /a {{ auth_request /check; try_files /dev/null @app; }}
            location /b {{ auth_request /ask; try_files /dev/null @app; }} }}"
    );
    let requests = "GET /a\nGET /b\nGET /a?x|Cookie: s\nGET /b|Cookie: s\nGET /check|Cookie: s";
    let outcomes = compare(Site::new(), address, &http, requests).await;
    assert_contains(&outcomes, "GET /b -> 401");
    assert_contains(&outcomes, "GET /a?x|Cookie: s -> 200 /a?x");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_front_controller_is_asked_for_its_root_and_a_denial_stays_in_its_server() {
    let ([app], address) = (echoes().await, unused_address());
    let http = format!(
        r"server {{ listen {address}; root www; location ~ /\.ht {{ deny all; }} }}
        server {{ listen {address}; server_name app.*; location / {{
            set $suffix ''; if ($uri = /index.php) {{ set $suffix ?$query_string; }}
            proxy_pass http://{app}$suffix; }} }}"
    );
    let requests =
        "GET /.htaccess\nGET /.htaccess|Host: app.test\nGET /index.php?a=1|Host: app.test";
    let outcomes = compare(Site::new(), address, &http, requests).await;
    assert_contains(&outcomes, "GET /.htaccess -> 403");
    assert_contains(&outcomes, "-> 200 A /?a=1");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn cookies_get_the_flags_that_they_did() {
    let ([app], address) = (echoes().await, unused_address());
    let http = format!(
        "map $arg_s $flag {{ 1 secure; default nosecure; }}
        server {{ listen {address}; location / {{
            proxy_cookie_flags session_id samesite=lax secure;
            proxy_cookie_flags ~^ui_ nohttponly $flag;
            proxy_cookie_flags ~ httponly;
            proxy_pass http://{app}; }} }}"
    );
    let requests = "GET /|X-Send: Set-Cookie: Session_ID=1; Path=/
        GET /|X-Send: Set-Cookie: UI_a=1; Secure; HttpOnly
        GET /?s=1|X-Send: Set-Cookie: ui_a=1
        GET /|X-Send: Set-Cookie: other=1";
    let outcomes = compare(Site::new(), address, &http, requests).await;
    assert_contains(&outcomes, "Session_ID=1; Path=/; Secure; SameSite=Lax");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_link_out_of_the_root_and_a_salted_password_work_as_they_did() {
    let (site, address) = (Site::new(), unused_address());
    // The password is `sésame`.
    site.write("users", "ann:{SSHA}owGT+reD43XY/JnZC+skzJDDYbJOYUNs\n").write("release", "linked");
    std::fs::create_dir(site.path("www")).unwrap();
    std::os::unix::fs::symlink(site.path("release"), site.path("www/app")).unwrap();
    let http = format!(
        "server {{ listen {address}; root www; auth_basic Staff; auth_basic_user_file users; }}"
    );
    let probe = async || {
        let mut outcomes = Vec::new();
        for password in ["sésame", "other"] {
            let request =
                CLIENT.get(format!("http://{address}/app")).basic_auth("ann", Some(password));
            outcomes.push(request.send().await.unwrap().status().as_str().to_owned());
        }
        outcomes
    };
    assert_eq!(through_both(site, &http, probe).await, ["200", "401"]);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_backend_hands_a_download_to_an_internal_location() {
    let ([app, store], site, address) = (echoes().await, Site::new(), unused_address());
    std::fs::create_dir(site.path("media")).unwrap();
    site.write("media/a", "the file");
    let http = format!(
        "server {{ listen {address};
            location / {{ proxy_pass http://{app}; }}
            location /outside/ {{ proxy_pass http://{app}; proxy_ignore_headers X-Accel-Redirect; }}
            location /vault/ {{ internal; alias media/; add_header X-Added 1; }}
            location /store/ {{ internal; proxy_pass http://{store}/bucket/; }} }}"
    );
    let requests = "GET /a|X-Send: X-Accel-Redirect: /vault/a
        GET /a|X-Send: X-Accel-Redirect: /vault/missing
        GET /outside/|X-Send: X-Accel-Redirect: /vault/a
        GET /vault/a
        GET /store/a
        GET /a|X-Send: X-Accel-Redirect: /store/a?v=1";
    store.always(Reply::ok().body("stored"));
    let outcomes = compare(site, address, &http, requests).await;
    assert_contains(&outcomes, "/vault/a -> 200 the file");
    assert_contains(&outcomes, "GET /vault/a -> 404");
    assert_eq!(store.got("/bucket/a?v=1").len(), 2);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_backends_errors_are_replaced_where_they_were() {
    let ([app], site, address) = (echoes().await, Site::new(), unused_address());
    site.write("sorry.html", "sorry");
    let http = format!(
        "server {{ listen {address}; error_page 500 503 /sorry.html;
            location = /sorry.html {{ internal; root .; }}
            location / {{ proxy_pass http://{app}; proxy_intercept_errors on; }}
            location /api/ {{ proxy_pass http://{app}; }} }}"
    );
    let requests = "GET /|X-Status: 500\nGET /|X-Status: 404\nGET /api/|X-Status: 500\nGET /";
    let outcomes = compare(site, address, &http, requests).await;
    assert_contains(&outcomes, "GET /|X-Status: 500 -> 500 sorry");
    assert_contains(&outcomes, "GET /api/|X-Status: 500 -> 500 A");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_charset_goes_to_the_types_and_statuses_that_nginx_gives_it_to() {
    let ([app], address) = (backends().await, unused_address());
    app.behave(|request| {
        let status = if request.path.ends_with("moved") { 302 } else { 200 };
        Reply::status(status).header("Content-Type", request.header("x-type").unwrap())
    });
    let http = format!(
        "server {{ listen {address}; charset utf-8; location / {{ proxy_pass http://{app}; }}
            location /css {{ charset_types text/css; proxy_pass http://{app}; }}
            location /off {{ charset off; proxy_pass http://{app}; }} }}"
    );
    let probe = async || {
        let mut types = Vec::new();
        for path in ["/", "/moved", "/css", "/off"] {
            for kind in ["text/html", "text/css", "text/plain", "text/html; charset=latin1"] {
                let answer = Answer::of(address, &format!("GET {path}|X-Type: {kind}")).await;
                types.push(answer.header("content-type"));
            }
        }
        types
    };
    assert_eq!(through_both(Site::new(), &http, probe).await[0], "text/html; charset=utf-8");
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn a_refusal_has_the_headers_of_its_own_location_and_not_the_services_body() {
    let ([app], address) = (backends().await, unused_address());
    app.behave(|request| match (&*request.path, request.header("cookie")) {
        ("/check", None) | ("/upload/own", _) => Reply::status(401).body("private"),
        _ => Reply::ok(),
    });
    let http = format!(
        "server {{ listen {address};
            location @app {{ add_header X-By app always; proxy_pass http://{app}; }}
            location = /check {{ internal; proxy_pass http://{app}; }}
            location /upload {{ auth_request /check; add_header X-By guard always;
                try_files /dev/null @app; }} }}"
    );
    let probe = async || {
        let mut outcomes = Vec::new();
        for request in ["GET /upload", "GET /upload|Cookie: s", "GET /upload/own|Cookie: s"] {
            let answer = Answer::of(address, request).await;
            outcomes.push(format!("{} {}", answer.header("x-by"), answer.body == "private"));
        }
        outcomes
    };
    let expected = ["guard false", "app false", "app true"];
    assert_eq!(through_both(Site::new(), &http, probe).await, expected);
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn hiding_a_backends_header_leaves_the_one_that_nginx_adds() {
    let ([app], address) = (backends().await, unused_address());
    app.always(Reply::ok().header("Cache-Control", "no-store"));
    let http = format!(
        "server {{ listen {address}; location / {{
            expires 1m; proxy_hide_header Cache-Control; proxy_pass http://{app}; }} }}"
    );
    let probe = async || vec![Answer::of(address, "GET /").await.header("cache-control")];
    assert_eq!(through_both(Site::new(), &http, probe).await, ["max-age=60"]);
}
