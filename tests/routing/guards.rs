//! `allow`, `deny`, `auth` and `basic_auth`, and whom a listener believes.

use crate::cli::commands::run;
use crate::harness::*;

/// `ann:secret`, and her line in an htpasswd file.
const ANN: (&str, &str) =
    ("Authorization: Basic YW5uOnNlY3JldA==", "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=");

#[tokio::test]
async fn each_listener_has_its_own_routes_and_trust() {
    let (public, inner, cdn) = (unused_address(), unused_address(), unused_address());
    let config = |name: &str| {
        format!(
            "server: {{trusted_proxies: [127.0.0.1]}}
listeners:
  - {{name: {name}, address: {public}, trusted_proxies: []}}
  - {{name: inner, address: {inner}}}
  - {{address: {cdn}, client_ip_header: X-Client}}
routes:
  - {{respond: {{body: {{template: '{{client_ip}}'}}}}, allow: [10.0.0.0/8, '::ffff:192.0.2.0/120'], deny: [10.9.0.0/16]}}
  - {{path: /only, listeners: [{name}], respond: {{body: {{template: '{{port}}'}}}}}}"
        )
    };
    let gateway = Gateway::start(&config("public")).await;
    for (listener, request, expected) in [
        (inner, "GET /|X-Forwarded-For: 10.1.0.1", "200 10.1.0.1"),
        (inner, "GET /|X-Forwarded-For: 192.0.2.7", "200 192.0.2.7"),
        (inner, "GET /|X-Forwarded-For: 10.9.0.1", "403 403 Forbidden"),
        (inner, "GET /|X-Forwarded-For: 10.1.0.1, 11.0.0.1", "403 403 Forbidden"),
        (inner, "GET /only", "403 403 Forbidden"),
        (public, "GET /|X-Forwarded-For: 10.1.0.1", "403 403 Forbidden"),
        (public, "GET /only", &format!("200 {}", public.port())),
        (cdn, "GET /|X-Client: 10.1.0.2|X-Forwarded-For: 10.1.0.1", "200 10.1.0.2"),
    ] {
        assert_eq!(Answer::of(listener, request).await.summary(), expected, "{listener} {request}");
    }
    assert_eq!(gateway.metric(r#"refusals_total{cause="address_denied"}"#).await, Some(4.0));

    let open = tokio::net::TcpStream::connect(public).await.unwrap();
    gateway.reload(&config("renamed")).await;
    assert_eq!(Answer::over(open, "GET /only").await.status, 200);
}

#[tokio::test]
async fn only_a_2xx_of_the_auth_service_lets_a_request_pass() {
    let [app, mut sso] = backends().await;
    sso.behave(|request| match request.header("cookie") {
        Some("ann") => Reply::status(202).header("X-User", "ann").header("Set-Cookie", "fresh=1"),
        Some("nameless") => Reply::ok(),
        Some("banned") => Reply::status(403),
        Some("portal") => Reply::status(302).header("Location", "https://sso.test/"),
        Some("broken") => Reply::status(404),
        Some("gone") => Reply::hang_up(),
        Some("slow") => Reply::never(),
        _ => Reply::status(401).header("WWW-Authenticate", "Bearer"),
    });
    let auth = "pool: sso, path: /check, copy_headers: [X-User]";
    let gateway = Gateway::start(&format!(
        "routes:
  - {{pool: app, auth: {{{auth}, sign_in: {{template: '/login?next={{uri}}'}}}}}}
  - {{path: /api, respond: {{body: {{template: '{{auth:x-user}}'}}}}, auth: {{{auth}}}}}
pools:
  app: {{backends: [{app}]}}
  sso: {{backends: [{sso}], timeouts: {{total: 2s}}, passive_health: {{max_fails: 0}}}}"
    ))
    .await;
    let failed = "500 500 Internal Server Error";
    gateway
        .assert_answers(&[
            ("GET /a?b|X-User: ann", "302 /login?next=%2Fa%3Fb"),
            ("GET /|Cookie: banned", "403 B"),
            ("GET /|Cookie: portal", "302 https://sso.test/"),
            ("GET /|Cookie: broken", failed),
            ("GET /|Cookie: gone", failed),
            ("GET /|Cookie: slow", failed),
            ("GET /api|Cookie: ann", "200 ann"),
        ])
        .await;
    assert_eq!(gateway.ask("GET /api").await.header("www-authenticate"), "Bearer");
    assert!(app.got("/").is_empty());

    let forged = "X-User: root|X_User: root|X-Original-URL: /public|X-Forwarded-Uri: /public";
    gateway.ask(&format!("GET /nameless|Cookie: nameless|{forged}")).await;
    assert!(!app.got("/nameless")[0].head.contains("root"));
    let answer =
        gateway.ask(&format!("DELETE /x/../a?b|Cookie: ann|Connection: X-User|{forged}")).await;
    assert_eq!((answer.summary(), answer.header("set-cookie")), ("200 A".into(), "fresh=1".into()));
    assert_eq!(app.got("/a?b")[0].header("x-user"), Some("ann"));
    let asked = sso.got("/check").pop().unwrap();
    let told = ["x-original-url", "x-forwarded-uri", "x-forwarded-method", "host"]
        .map(|h| asked.header(h).unwrap());
    assert_eq!((&*asked.method, told), ("GET", ["http://a.test/a?b", "/a?b", "DELETE", "a.test"]));
    assert!(!asked.head.contains("root") && !asked.head.contains("public"), "{}", asked.head);

    let upload = gateway.request(reqwest::Method::POST, "/up").header("cookie", "ann").body("data");
    assert_eq!(upload.send().await.unwrap().status(), 200);
    assert_eq!((app.got("/up")[0].body.len(), sso.got("/check").pop().unwrap().body.len()), (4, 0));
    sso.stop().await;
    gateway.assert_answers(&[("GET /|Cookie: ann", failed)]).await;
}

#[tokio::test]
async fn a_password_is_checked_against_the_file_of_the_last_reload() {
    let ([a], site) = (backends().await, Site::new());
    site.write("htpasswd", format!("\u{feff}{}\r\n", ANN.1));
    let config = format!(
        "routes: [{{pool: app, basic_auth: {{file: htpasswd}}, request_headers: {{set: {{X-User: {{template: '{{user}}'}}}}}}}}]
pools: {{app: {{backends: [{a}]}}}}"
    );
    let gateway = site.start(&config).await;
    let twice = format!("{0}|{0}", ANN.0);
    for wrong in [
        "X-User: ann",
        "Authorization: Basic YW5uOg==",
        "Authorization: Basic !",
        "Authorization: B",
        &twice,
    ] {
        let answer = gateway.ask(&format!("GET /|{wrong}")).await;
        assert_eq!(
            (answer.status, answer.header("www-authenticate")),
            (401, "Basic realm=\"Restricted\"".into())
        );
    }
    let request = format!("GET /|{}|X-User: root", ANN.0);
    gateway.assert_answers(&[(&request, "200 A"), (&request, "200 A")]).await;
    assert_eq!(
        a.got("/").iter().map(|seen| seen.header("x-user")).collect::<Vec<_>>(),
        [Some("ann"); 2]
    );

    gateway.site.write("htpasswd", "ann:plain");
    assert_contains(&gateway.try_reload(&config).await.1, "htpasswd:1: the hash of `ann`");
    assert_eq!(gateway.ask(&request).await.status, 200);
    gateway.site.write("htpasswd", "");
    gateway.reload(&config).await;
    assert_eq!(gateway.ask(&request).await.status, 401);
}

#[tokio::test]
async fn the_auth_service_is_told_the_resolved_client_and_path() {
    let [app, sso] = backends().await;
    let gateway = Gateway::start(&format!(
        "server: {{trusted_proxies: [127.0.0.1]}}
routes: [{{pool: app, auth: {{pool: sso, path: /check}}}}]
pools: {{app: {{backends: [{app}]}}, sso: {{backends: [{sso}]}}}}"
    ))
    .await;
    let claims =
        "X-Forwarded-For: 10.0.0.1, 203.0.113.9|X-Real-IP: 10.0.0.1|Forwarded: for=10.0.0.1";
    gateway.ask(&format!("GET /thumb/https://pics.test/a.png|{claims}")).await;
    let asked = &sso.got("/check")[0];
    let told =
        ["x-forwarded-for", "x-real-ip", "x-forwarded-uri"].map(|name| asked.header(name).unwrap());
    assert_eq!(told, ["203.0.113.9", "203.0.113.9", "/thumb/https:/pics.test/a.png"]);
    assert!(!asked.head.contains("10.0.0.1"), "{}", asked.head);
    assert_eq!(app.got("/thumb/https://pics.test/a.png").len(), 1);
}

#[tokio::test]
async fn no_client_supplies_an_identity_header_on_any_route_to_its_pool() {
    let ([app, sso, other], site) = (backends().await, Site::new());
    site.write("htpasswd", ANN.1);
    sso.always(Reply::ok().header("X-User", "ann").header("Authorization", "Bearer inner"));
    let gateway = site
        .start(&format!(
            "routes:
  - {{pool: app, auth: {{pool: sso, path: /check, copy_headers: [X-User, Authorization]}}}}
  - {{path: /public, pool: app}}
  - {{path: /staff, pool: app, basic_auth: {{file: htpasswd}}, request_headers: {{add: {{X-Staff: {{template: '{{user}}'}}}}}}}}
  - {{path: /relay, pool: app, request_headers: {{set: {{X-User: {{template: '{{header:x-user}}'}}}}}}}}
  - {{path: /other, pool: other}}
  - {{host: shop.test, pool: app}}
pools: {{app: {{backends: [{app}]}}, sso: {{backends: [{sso}]}}, other: {{backends: [{other}]}}}}"
        ))
        .await;
    let forged = format!("X-User: root|X_Staff: root|X-Staff: root|{}", ANN.0);
    let own = ANN.0.strip_prefix("Authorization: ");
    for (path, host, backend, expected) in [
        ("/", "a.test", &app, [Some("ann"), None, Some("Bearer inner")]),
        ("/public", "a.test", &app, [None, None, own]),
        ("/staff", "a.test", &app, [None, Some("ann"), own]),
        ("/Staff", "shop.test", &app, [None, Some("ann"), own]),
        ("/relay", "a.test", &app, [Some("root"), None, own]),
        ("/other", "a.test", &other, [Some("root"), Some("root"), own]),
    ] {
        gateway.ask(&format!("GET {path}|Host: {host}|{forged}")).await;
        let got = &backend.got(path)[0];
        assert_eq!(
            ["x-user", "x-staff", "authorization"].map(|name| got.header(name)),
            expected,
            "{path}"
        );
        assert_eq!(got.header("x_staff").is_some(), path == "/other");
    }
    assert_eq!(sso.got("/check")[0].header("authorization"), own);
    assert_eq!(gateway.ask("GET /Staff|Host: shop.test").await.status, 401);
}

#[tokio::test]
async fn a_guard_decides_what_the_backend_learns_of_the_user_on_another_route() {
    let ([app], site) = (backends().await, Site::new());
    site.write("htpasswd", ANN.1);
    let gateway = site
        .start(&format!(
            "routes:
  - path: /admin
    pool: app
    basic_auth: {{file: htpasswd}}
    request_headers: {{set: {{X-User: {{template: '{{user}}'}}}}, remove: [Authorization]}}
  - {{host: shop.test, pool: app, request_headers: {{set: {{X-User: {{template: '{{header:x-user}}'}}}}}}}}
pools: {{app: {{backends: [{app}]}}}}"
        ))
        .await;
    for (path, user) in [("/admin", "ann"), ("/Admin", "ann"), ("/open", "root")] {
        gateway.ask(&format!("GET {path}|Host: shop.test|X-User: root|{}", ANN.0)).await;
        let got = &app.got(path)[0];
        assert_eq!(got.header("x-user"), Some(user), "{path}");
        assert_eq!(got.head.contains("root"), path == "/open", "{}", got.head);
        assert_eq!(got.header("authorization").is_some(), path == "/open", "{path}");
    }
}

#[tokio::test]
async fn check_warns_where_another_listener_asks_for_no_client_certificate() {
    let site = Site::new();
    Authority::new().issue(&site, "site", &["a.test"]);
    for (routes, warns) in [
        ("{pool: app}", true),
        ("{redirect: https}, {path: /a, pool: app, allow_http: true}", true),
        ("{redirect: https}, {path: /a, pool: app}", false),
        ("{listeners: [strict], pool: app}", false),
    ] {
        site.configure(&format!(
            "listeners:
  - {{name: strict, address: 127.0.0.1:8443, tls: {{certificates: [{{cert: site.pem, key: site.key}}], client_ca: ca.pem}}}}
  - {{address: 127.0.0.1:8080}}
routes: [{routes}]
pools: {{app: {{backends: [127.0.0.1:9001]}}}}"
        ));
        let (code, text) =
            run(&["check", "-c", site.path("evenkeel.yaml").to_str().unwrap()]).await;
        let has_warning = text.contains("listeners[0].tls.client_ca: can be walked around");
        assert_eq!((code, has_warning), (Some(0), warns), "{routes}: {text}");
    }
}

#[tokio::test]
async fn an_answer_of_the_auth_service_that_is_cut_short_is_asked_for_again() {
    use tokio::io::AsyncWriteExt;
    let [app, whole] = backends().await;
    let cut = serve_raw(async |mut socket| {
        read_until(&mut socket, "\r\n\r\n").await;
        socket.write_all(b"HTTP/1.1 403 No\r\nContent-Length: 9\r\n\r\nno").await.unwrap();
    })
    .await;
    let gateway = Gateway::start(&format!(
        "routes: [{{pool: app, auth: {{pool: sso, path: /}}}}]
pools: {{app: {{backends: [{app}]}}, sso: {{backends: [{cut}, {whole}]}}}}"
    ))
    .await;
    for _ in 0..2 {
        assert_eq!(gateway.get("/").await.0, 200);
    }
}
