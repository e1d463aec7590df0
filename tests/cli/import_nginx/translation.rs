//! What directives become.

use super::*;

#[tokio::test]
async fn what_nginx_kept_from_a_client_stays_closed() {
    let ([backend], address, site) = (backends().await, unused_address(), Site::new());
    write_nested(&site, "www/index.php", "source");
    write_nested(&site, "www/private/a", "secret");
    site.write("users", "");
    site.write(
        "nginx.conf",
        format!(
            r"proxy_set_header X-Country $geoip_country_code;
        map $arg_k $realm {{ default Staff; 1 off; }}
        server {{
            listen {address};
            root www;
            index index.php;
            location /open/ {{ proxy_pass http://{backend}; }}
            location /read/ {{ proxy_method GET; proxy_pass_request_headers off; proxy_pass http://{backend}; }}
            location /lua/ {{ access_by_lua_file a.lua; proxy_pass http://{backend}; }}
            location /geo/ {{ if ($blocked) {{ return 403; }} proxy_pass http://{backend}; }}
            location ~ \.php$ {{ fastcgi_pass 127.0.0.1:9000; }}
            location /private/ {{ deny all; }}
            location = /get {{ rewrite ^ /$arg_f last; }}
            location /staff/ {{ auth_basic $realm; auth_basic_user_file users; proxy_pass http://{backend}; }}
        }}"
        ),
    );
    let import = Import::checked(&site, "nginx.conf");
    assert_eq!(import.code, 1);
    let gateway = site.start(&import.yaml).await;
    for (path, status) in [
        ("/open/", 200),
        ("/lua/", 503),
        ("/%67eo/", 503),
        ("/index.php", 503),
        ("/", 404),
        ("/get?f=private/a", 403),
        ("/get?f=private%2Fa", 404),
        ("/staff/", 401),
        ("/staff/?k=1", 200),
    ] {
        assert_eq!(
            gateway.ask(&format!("GET {path}|X-Country: XX")).await.status,
            status,
            "{path}"
        );
    }
    assert_eq!(gateway.ask("GET /read/|Cookie: a=1").await.status, 200);
    let got = &backend.got("/read/")[0];
    assert_eq!([got.header("cookie"), got.header("x-forwarded-for")], [None, None]);
    assert_eq!(gateway.ask("DELETE /read/").await.status, 405);
    assert_eq!(backend.got("/open/")[0].header("x-country"), None);
}

#[test]
fn a_client_timeout_is_the_longest_in_force_anywhere() {
    for (http, expected, is_changed) in [
        ("server { location /a/ { location /a/b/ { send_timeout 300; } } }", "5m", false),
        ("send_timeout 5; server { location @slow { send_timeout 20; } }", "20s", true),
        ("server { location /a/ { send_timeout 5; } }", "1m", true),
        ("server { send_timeout 5; } server { server_name b; }", "1m", true),
        ("send_timeout 90; server { send_timeout 5; location /a/ { } }", "5s", false),
    ] {
        let import = Import::text(http);
        assert_eq!(import.value()["server"]["client_timeouts"]["write"], expected, "{http}");
        assert!(import.report.starts_with("routing is as in nginx; access is as"), "{http}");
        assert_eq!(import.report.contains("changed: `send_timeout`"), is_changed, "{http}");
    }
}

#[test]
fn a_body_limit_is_that_of_the_locations_that_a_search_finds() {
    for (first, last, expected) in [
        ("8m; try_files /dev/null @app", "location @app { client_max_body_size 100k", "8MiB"),
        ("8m; try_files /dev/null /app", "location /app { client_max_body_size 100k", "100KiB"),
        ("10k; rewrite ^ /app last", "location /app { client_max_body_size 0", "10KiB"),
    ] {
        let import = Import::text(format!(
            "server {{ location = /up {{ client_max_body_size {first}; }} {last}; proxy_pass http://127.0.0.1:1; }} }}"
        ));
        assert_eq!(import.value()["routes"][0]["max_body_size"], expected, "{}", import.yaml);
    }
}

#[tokio::test]
async fn a_path_that_the_default_server_denies_stays_open_on_another_servers_backend() {
    let [a, b, c] = backends().await;
    for (rest, near_spelling) in [
        (format!("location / {{ proxy_pass http://{a}; }}"), 403),
        (
            format!(
                "location / {{ proxy_pass http://{a}; }} location /c {{ proxy_pass http://{c}; }}"
            ),
            403,
        ),
        ("location / { root /srv/www; }".into(), 403),
        ("location / { return 204; }".into(), 204),
    ] {
        let address = unused_address();
        let import = Import::text(format!(
            "server {{ listen {address}; location /admin {{ deny all; }} {rest} }}
            server {{ listen {address}; server_name shop.test; location / {{ proxy_pass http://{b}; }} }}"
        ));
        let _gateway = Site::new().start(&import.yaml).await;
        for (request, expected) in [
            ("GET /admin", 403),
            ("GET /Admin", near_spelling),
            ("GET /admin|Host: shop.test", 200),
        ] {
            let status = Answer::of(address, request).await.status;
            assert_eq!(status, expected, "{request}\n{}", import.yaml);
        }
    }
}

#[test]
fn localhost_has_both_its_addresses() {
    let import = Import::text("server { location / { proxy_pass http://localhost:81; } }");
    assert_contains(
        &import.yaml,
        r#"backends: [localhost:81, {address: "[::1]:81", backup: true}]"#,
    );
}

#[test]
fn locations_with_other_timeouts_or_retries_share_one_pool() {
    let import = Import::text(
        "upstream app { server 10.0.0.1; server 10.0.0.2; }
        server {
            proxy_next_upstream error timeout http_502;
            location /export/ { proxy_pass http://app; proxy_read_timeout 2h; }
            location /pay/ { proxy_pass http://app; proxy_next_upstream off; }
            location /a/ { proxy_pass http://app; }
            location / { proxy_pass http://app; }
        }",
    );
    let (file, yaml) =
        (import.value(), |text| serde_yaml::from_str::<serde_yaml::Value>(text).unwrap());
    assert_eq!(file["pools"].as_mapping().unwrap().len(), 1, "{}", import.yaml);
    assert_eq!(file["pools"]["app"]["timeouts"], yaml("{connect: 1m}"));
    assert_eq!(file["pools"]["app"]["retries"], yaml("{statuses: [502]}"));
    let own = |key: &str| -> Vec<_> {
        let routes = file["routes"].as_sequence().unwrap().iter();
        routes
            .filter_map(|route| Some((route["starts_with"].as_str()?, route.get(key)?.clone())))
            .collect()
    };
    assert_eq!(own("timeouts"), [("/export/", yaml("{read: 2h, tunnel: 2h}"))]);
    assert_eq!(own("retries"), [("/pay/", yaml("{attempts: 1, statuses: []}"))]);
    assert!(file["pools"]["app"]["passive_health"]["statuses"].is_null());
    assert_contains(&import.report, "only those that both retry count against a backend");
}

#[test]
fn the_pool_of_an_auth_request_has_that_locations_timeouts() {
    let import = Import::text(
        "server {
            location /a/ { proxy_pass http://10.0.0.1; }
            location / { auth_request /auth; proxy_pass http://10.0.0.1; }
            location = /auth { internal; proxy_pass http://10.0.0.1; proxy_read_timeout 2m; }
        }",
    );
    let file = import.value();
    assert_eq!(file["pools"]["10.0.0.1"]["timeouts"]["read"], "2m", "{}", import.yaml);
    let guarded = file["routes"].as_sequence().unwrap().iter().find(|own| own["auth"].is_mapping());
    assert_eq!(guarded.unwrap()["timeouts"]["read"], "1m", "{}", import.yaml);
}

#[test]
fn a_zone_becomes_a_group_and_a_key_with_no_equivalent_is_listed() {
    let import = Import::text(
        "limit_req_zone $http_x_api_key zone=api:1m rate=5r/s;
        limit_req_zone $geoip_country_code zone=countries:1m rate=5r/s;
        limit_conn_zone $binary_remote_addr zone=clients:1m;
        server {
            location /a/ { root /srv; try_files $uri @app; limit_req zone=api; }
            location /b/ { proxy_pass http://10.0.0.1; limit_req zone=api burst=2; limit_req zone=countries; }
            location @app { proxy_pass http://10.0.0.1; limit_req zone=api burst=9; }
            location /up { return 204; limit_req zone=api; }
            limit_conn clients 4;
        }",
    );
    for burst in [1, 3] {
        let rate = format!(
            r#"{{per_second: 5, burst: {burst}, key: "{{header:x-api-key}}", group: api}}"#
        );
        let limits =
            format!("rate_limit: {rate}\n    concurrency_limit: {{max: 4, group: clients}}");
        assert_contains(&import.yaml, &limits);
    }
    assert_contains(&import.report, "access differs, in 1 line");
    assert_contains(
        &import.report,
        "nginx.conf:6: access: `limit_req` has a key with no equivalent",
    );
}

#[test]
fn an_upstream_makes_a_pool_for_each_way_that_it_is_used() {
    let import = Import::text(
        "upstream tls { server 10.0.0.1; server 10.0.0.2 max_fails=4; }
        limit_req_zone $binary_remote_addr zone=all:1m rate=30r/m;
        server {
            location /a/ { proxy_pass http://tls; limit_req zone=all burst=4 nodelay; }
            location /b/ { proxy_pass http://tls; }
            location /c/ { proxy_pass https://tls; proxy_send_timeout 500ms; }
            location /d/ { grpc_pass 10.0.0.3:50051; }
        }",
    );
    let file = import.value();
    let routes =
        file["routes"].as_sequence().unwrap().iter().filter(|route| route["pool"].is_string());
    let (routes, pools) = (routes.collect::<Vec<_>>(), &file["pools"]);
    assert_eq!([0, 1, 2].map(|at| routes[at]["pool"].as_str().unwrap()), ["tls", "tls", "tls-2"]);
    assert_eq!(routes[0]["rate_limit"]["per_second"], 0.5);
    assert_eq!(routes[0]["rate_limit"]["burst"], 5);
    assert_eq!(pools["tls"]["passive_health"]["max_fails"], 4);
    assert_eq!(pools["tls-2"]["timeouts"]["write"], "500ms");
    assert_eq!(pools["tls-2"]["tls"]["insecure_skip_verify"], true);
    assert_eq!(pools["10.0.0.3-50051"]["protocol"], "http2");
    assert_eq!(import.code, 0, "{}", import.report);
}

#[test]
fn client_certificates_carry_over_where_all_of_a_listeners_servers_agree() {
    let site = Site::new();
    Authority::new().issue(&site, "site", &["a.test"]);
    let server = |name, more| {
        format!(
            "server {{ listen 443 ssl; server_name {name}; ssl_certificate site.pem; ssl_certificate_key site.key;
            ssl_protocols TLSv1.3; proxy_set_header X-Who $ssl_client_s_dn; {more} {PROXY} }}"
        )
    };
    let verifying = server("a", "ssl_client_certificate ca.pem; ssl_verify_client ON;");
    site.write("nginx.conf", &verifying);
    let import = Import::checked(&site, "nginx.conf");
    let tls = &import.value()["listeners"][0]["tls"];
    assert_eq!(
        (import.code, tls["min_version"].as_str(), tls["client_ca"].is_string()),
        (0, Some("1.3"), true)
    );
    assert_contains(&import.yaml, "{client_subject}");

    for (name, value) in [("ssl_verify_depth", "0"), ("ssl_trusted_certificate", "site.pem")] {
        site.write("nginx.conf", verifying.replace("ON;", &format!("on; {name} {value};")));
        assert_contains(&Import::checked(&site, "nginx.conf").report, &format!("access: `{name}`"));
    }

    let revoking = verifying.replace("ON;", "on; ssl_crl revoked.pem;");
    let import = Import::of(site.write("nginx.conf", &revoking), "nginx.conf");
    let crl = site.path("revoked.pem");
    assert_eq!(import.value()["listeners"][0]["tls"]["crl"].as_str(), crl.to_str());
    assert_contains(&import.report, "`ssl_crl` is kept, but `evenkeel check` fails until it loads");
    site.write("nginx.conf", revoking + &verifying.replace("name a", "name b"));
    assert_contains(&Import::checked(&site, "nginx.conf").report, "access: `ssl_verify_client`");

    site.write("nginx.conf", verifying + &server("b", ""));
    let import = Import::checked(&site, "nginx.conf");
    assert_contains(&import.report, "access: `ssl_verify_client`");
    assert!(import.code == 1 && !import.yaml.contains("client_ca"));
}

#[test]
fn the_buffering_of_each_location_carries_over() {
    let pass = "proxy_pass http://10.0.0.1;";
    let import = Import::text(format!(
        "server {{
           location /plain/ {{ {pass} }}
           location /events/ {{ {pass} proxy_buffering OFF;
             location /events/log/ {{ {pass} proxy_buffering on; proxy_request_buffering on; }}
             location /events/push/ {{ {pass} proxy_request_buffering off; }}
           }}
           location /rpc/ {{ grpc_pass 10.0.0.2:50051; proxy_buffering off; }}
         }}"
    ));
    assert!(!import.report.contains("buffering"), "{}", import.report);
    let file = import.value();
    let buffer_of = |start: &str| {
        let mut routes = file["routes"].as_sequence().unwrap().iter();
        let route = routes.find(|route| route["starts_with"] == start).unwrap();
        ["request", "response"].map(|key| route["buffer"][key].as_str().unwrap_or("auto")).join(" ")
    };
    assert_eq!(
        ["/plain/", "/events/", "/events/log/", "/events/push/", "/rpc/"].map(buffer_of),
        ["auto auto", "auto never", "always auto", "never never", "auto auto"]
    );
}

#[test]
fn gzip_types_and_gzip_static_carry_over() {
    let import = Import::text(
        "http { gzip on; gzip_types Application/JavaScript; server { listen 8080;
            location /a/ { root /srv; gzip_static on; }
            location /b/ { proxy_pass http://10.0.0.1; gzip_types *; } } }",
    );
    let yaml = import.yaml.replace(['"', '\''], "");
    assert_contains(&yaml, "{types: [application/javascript, text/html, text/javascript]}");
    assert_contains(&yaml, "{types: [*/*, text/html]}");
    assert_contains(&yaml, "precompressed: true");
    assert!(!import.report.contains("gzip"), "{}", import.report);
}

/// As a control panel writes them: each host includes one list of refusals, and tells its backend the scheme.
#[test]
fn the_output_grows_with_the_input_and_says_shared_things_once() {
    let site = Site::new();
    let flags = (1..=4).map(|flag| {
        let test = |n| format!("if ($args ~ (bad|worse){flag}{n}) {{ set $f{flag} 1; }}\n");
        format!(
            "set $f{flag} 0; {} if ($f{flag} = 1) {{ return 403; }}",
            (1..=6).map(test).collect::<String>()
        )
    });
    site.write("refusals", flags.collect::<String>());
    let import = |hosts: usize| {
        let server = |n| {
            format!(
                r"server {{ listen 80; listen [::]:80; server_name s{n}.test www.s{n}.test; include refusals;
                  location / {{ proxy_pass http://10.0.0.{n}$request_uri; }}
                  location ~ \.css$ {{ proxy_pass http://10.0.0.{n}$request_uri; expires 1h; }} }}"
            )
        };
        let common = "map $http_x_proto $proto { http http; https https; default $scheme; }
            proxy_set_header Host $host; proxy_set_header X-Proto $proto;";
        site.write("nginx.conf", common.to_owned() + &(1..=hosts).map(server).collect::<String>());
        Import::checked(&site, "nginx.conf")
    };
    let (few, many) = (import(5), import(25));
    assert!(many.report.starts_with("routing is as in nginx; access is as"), "{}", many.report);
    let lines_a_host = (many.yaml.lines().count() - few.yaml.lines().count()) / 20;
    assert!(lines_a_host < 35, "{lines_a_host} lines a host:\n{}", few.yaml);
    assert_eq!(many.yaml.matches("(bad|worse)46").count(), 1);
    assert_eq!(many.value()["routes"].as_sequence().unwrap().len(), 25 * 5);
}

#[test]
fn gzip_alone_compresses_only_html() {
    let import = Import::text(format!("server {{ gzip on; {PROXY} }}"));
    assert_contains(&import.yaml, "compression: {types: [text/html]}");
}

#[tokio::test]
async fn a_server_that_rejects_handshakes_answers_nothing() {
    let (site, address, authority) = (Site::new(), unused_address(), Authority::new());
    authority.issue(&site, "site", &["a.test", "b.test"]);
    site.write(
        "nginx.conf",
        format!(
            "server {{ listen {address} ssl; ssl_reject_handshake on; return 204; }}
            server {{ listen {address} ssl; server_name a.test; return 204;
              ssl_certificate site.pem; ssl_certificate_key site.key; }}"
        ),
    );
    let import = Import::checked(&site, "nginx.conf");
    assert_eq!(import.code, 0, "{}", import.report);
    let _gateway = site.start(&import.yaml).await;
    for (host, is_served) in [("a.test", true), ("b.test", false)] {
        let client = authority.client().resolve(host, address).build().unwrap();
        let answer = client.get(format!("https://{host}:{}/", address.port())).send().await;
        assert_eq!(answer.is_ok(), is_served, "{host}");
    }
}

#[test]
fn a_stream_block_becomes_listeners_and_pools() {
    let import = Import::text(format!(
        "http {{ upstream db {{ server 10.0.0.9; }} server {{ {PROXY} }} }}
        stream {{
          upstream db {{ least_conn; server 10.0.0.1:5432; server 10.0.0.2:5432 backup; }}
          map $ssl_preread_server_name $to {{ hostnames; .git.test 10.0.0.3:443; default db; }}
          server {{ listen 5432; proxy_pass db; proxy_timeout 1h; allow 10.0.0.0/8; deny all; }}
          server {{ listen 443; ssl_preread on; proxy_pass $to; proxy_protocol on; }}
        }}"
    ));
    assert!(import.report.starts_with("routing is as in nginx; access is as"), "{}", import.report);
    let file = import.value();
    let (by_name, db) = (&file["listeners"][1], &file["listeners"][2]);
    assert_eq!(by_name["tls"]["passthrough"]["*.git.test"], "10.0.0.3-443");
    assert_eq!(by_name["tls"]["passthrough"]["git.test"], "10.0.0.3-443");
    let pool_of = |listener: &serde_yaml::Value| &file["pools"][&listener["tcp"]["pool"]];
    assert_eq!(pool_of(by_name)["proxy_protocol"], "v1");
    assert_eq!(pool_of(db)["timeouts"]["tunnel"], "1h");
    assert_eq!(pool_of(db)["backends"][0], "10.0.0.1:5432");
    assert_eq!(db["allow"][0], "10.0.0.0/8");
}

#[test]
fn a_stream_server_that_does_not_carry_over_does_not_listen() {
    for (inside, listed) in [
        ("listen 2 udp; proxy_pass 10.0.0.1:53;", "routing: `listen 2`"),
        ("listen 2; return hello;", "routing: `server`"),
        ("listen 2; proxy_pass $other;", "routing: `proxy_pass`"),
        ("listen 2; js_access check; proxy_pass 10.0.0.1:1;", "access: `js_access`"),
        (
            "listen 2 ssl; ssl_verify_client optional_no_ca; proxy_pass 10.0.0.1:1;",
            "access: `ssl_verify_client`",
        ),
    ] {
        let import = Import::text(format!(
            "stream {{ server {{ listen 1; proxy_pass 10.0.0.1:1; }} server {{ {inside} }} }}"
        ));
        assert_contains(&import.report, listed);
        assert_eq!(import.value()["listeners"].as_sequence().unwrap().len(), 1, "{inside}");
    }
}

#[test]
fn only_the_backends_of_its_own_server_reach_an_internal_location() {
    let import = Import::text(format!(
        "server {{ server_name a; {PROXY} location /vault/ {{ internal; root /srv; }} }}
        server {{ server_name b; {PROXY} auth_request /check;
          location = /check {{ internal; proxy_pass http://10.0.0.2; }} }}"
    ));
    let file = import.value();
    let keys = file["routes"].as_sequence().unwrap().iter();
    let keys =
        keys.map(|route| [&route["internal"], &route["accel_redirect"]].map(|key| key.as_bool()));
    let expected = [[Some(true), None], [None, None], [None, None], [None, Some(false)]];
    assert_eq!(keys.collect::<Vec<_>>(), expected, "{}", import.yaml);
}

#[test]
fn a_time_of_day_and_the_caches_status_become_variables() {
    let import = Import::text(format!(
        "server {{ expires @15h30m; add_header X-Cached $upstream_cache_status; {PROXY} }}"
    ));
    assert_contains(&import.yaml, "max-age={seconds_until:15:30:00}");
    assert_contains(&import.yaml, "{cache_status}");
    assert_contains(&import.report, "its time of day is UTC");
}

#[test]
fn a_body_that_nginx_kept_from_the_backend_is_discarded() {
    let import = Import::text(format!("server {{ proxy_pass_request_body off; {PROXY} }}"));
    assert_eq!(import.value()["routes"][0]["discard_body"], true);
}

#[test]
fn an_internal_location_passes_on_a_header_of_the_response_that_named_it() {
    let import = Import::text(format!(
        "server {{ listen 8080; {PROXY}
        location /f/ {{ internal; alias /srv/f/; add_header X-Tag $upstream_http_x_tag; }} }}"
    ));
    assert_contains(&import.yaml, "{response:x-tag}");
    assert!(!import.report.contains("no equivalent"), "{}", import.report);
}
