//! What the report of an import lists, and its exit status.

use super::*;

#[test]
fn a_default_servers_internal_location_that_others_can_name_is_a_loss_of_access() {
    let server = |name: &str| {
        format!(
            "server {{ listen 8080; server_name {name}; location / {{ proxy_pass http://127.0.0.1:9001; }}
            location /{name}/ {{ internal; alias /srv/{name}/; }} }}\n"
        )
    };
    let (alone, both) = (Import::text(server("a")), Import::text(server("a") + &server("b")));
    let count = |report: &str| report.matches("access: `internal` can also be named").count();
    assert_eq!([count(&alone.report), count(&both.report)], [0, 1], "{}", both.report);
}

/// Gives the exit status without `--strict`.
#[track_caller]
fn assert_listed(line: &str, listed: &str, verdict: &str) -> i32 {
    let site = Site::new();
    site.write("nginx.conf", format!("server {{ {PROXY}\n{line}\n}}"));
    let import = Import::checked(&site, "nginx.conf");
    assert_contains(&import.report, &format!("nginx.conf:2: {listed}"));
    assert_contains(import.report.lines().next().unwrap(), verdict);
    let strict = Import::with(&site, &["--strict", "nginx.conf"]);
    assert_eq!((strict.code, &strict.yaml), (verdict.contains("differ").into(), &import.yaml));
    import.code
}

#[test]
fn a_lost_access_rule_is_listed_and_the_exit_status_is_1() {
    for (rule, title) in [
        ("auth_basic staff;", "auth_basic"),
        ("auth_request /auth; location /auth { fastcgi_pass a:1; }", "auth_request"),
        ("auth_basic $realm; auth_basic_user_file /dev/null;", "auth_basic"),
        ("limit_conn clients 10;", "limit_conn"),
        ("limit_req zone=unknown;", "limit_req"),
        ("access_by_lua_block { if x then ngx.exit(403) end }", "access_by_lua_block"),
        ("if ($geoip_country_code = XX) { return 444; }", "if"),
        ("if ($unknown = '') { return 302 /login; }", "if"),
        ("rewrite ^/(?=admin) /login redirect;", "rewrite"),
        ("location ~ ^/(?=admin) { return 302 https://sso.test/; }", "location ~ ^/(?=admin)"),
        ("location ~ (?<!a)b { deny all; }", "location ~ (?<!a)b"),
        ("} server { server_name ~(?=a); return 444;", "server_name"),
        ("include blocklist.conf;", "include blocklist.conf"),
        ("add_header Content-Security-Policy $unknown;", "add_header Content-Security-Policy"),
        ("proxy_cookie_path / $unknown;", "proxy_cookie_path"),
        ("more_clear_input_headers Cookie;", "more_clear_input_headers"),
        ("proxy_cookie_flags $unknown secure;", "proxy_cookie_flags"),
        ("location /a/ { root /srv; disable_symlinks on; }", "disable_symlinks"),
        ("proxy_intercept_errors on; error_page 500 /a;", "proxy_intercept_errors"),
        ("proxy_method PURGE;", "proxy_method"),
        ("proxy_set_body none;", "proxy_set_body"),
        (
            "satisfy any; deny all; auth_request /a/; location /a/ { proxy_pass http://a.b; }",
            "satisfy",
        ),
        ("set_real_ip_from 10.0.0.0/8; } server { server_name b;", "set_real_ip_from"),
        ("location /a/ { set_real_ip_from 10.0.0.0/8; }", "set_real_ip_from"),
        ("} server { listen 127.0.0.1:80;", "listen 127.0.0.1:80"),
    ] {
        assert_eq!(
            assert_listed(rule, &format!("access: `{title}` "), "access differs"),
            1,
            "{rule}"
        );
    }
}

#[test]
fn a_difference_in_routing_is_listed_and_fails_only_a_strict_import() {
    for (line, title) in [
        ("location /a/ { proxy_pass http://$host; }", "proxy_pass"),
        ("location /a/ { fastcgi_pass a:1; }", "fastcgi_pass"),
        ("location /a/ { content_by_lua_block { ngx.say(1) } }", "content_by_lua_block"),
        ("location /a/ { root /srv; autoindex on; }", "autoindex"),
        (
            r"location /a/ { root /srv; index index.php; } location ~ \.php$ { fastcgi_pass a:1; }",
            "location /a/",
        ),
        ("location /a/ { root /srv; } location = /a/b/index.html { deny all; }", "location /a/"),
        ("location /a/ { root /srv; } location ^~ /a/b/index { return 404; }", "location /a/"),
        (
            r"location /a/ { root /srv; } location ~ ^/a/(b|c)/.*\.html$ { deny all; }",
            "location /a/",
        ),
        (r"location /a/ { root /srv; } location ~* /b/\w+\.html { deny all; }", "location /a/"),
        (
            "location /a/ { root /srv; } location /a/index.html { try_files /none /b; }",
            "location /a/",
        ),
        ("error_page 502 /a/page; location /a/ { root /srv; deny all; }", "error_page"),
        ("if (-f /srv/down) { return 503; }", "if"),
        ("proxy_intercept_errors on; error_page 404 /a;", "proxy_intercept_errors"),
        ("error_page 502 = https://b.test/;", "error_page"),
        ("location ~ ^/a(?=b) { }", "location ~ ^/a(?=b)"),
    ] {
        assert_eq!(
            assert_listed(line, &format!("routing: `{title}` "), "routing differs"),
            0,
            "{line}"
        );
    }
    for unknown in ["made_up", "post_action", "add_header_inherit"] {
        let (line, listed) = (format!("{unknown} on;"), format!("dropped: `{unknown}`"));
        assert_eq!(assert_listed(&line, &listed, "may differ"), 0);
    }
}

#[test]
fn other_losses_are_listed_and_the_exit_status_is_0() {
    for (line, listed) in [
        ("listen 80 backlog=511;", "changed: `listen 80` loses `backlog`"),
        ("listen 80; listen 443 quic;", "dropped: `listen 443`"),
        ("add_header X-Took $request_time;", "dropped: `add_header X-Took`"),
        ("include proxy_params;", "dropped: `include proxy_params`"),
        (
            "location /a { proxy_pass http://10.0.0.1/b?$args; }",
            "changed: `proxy_pass` sends no `?`",
        ),
        ("expires 1y;", "changed: `expires`"),
        ("location @unused { }", "unneeded: `location @unused`"),
        ("sub_filter a b;", "dropped: `sub_filter`"),
        ("ssi on;", "dropped: `ssi`"),
        ("set $limit_rate 1k;", "dropped: `set`"),
        ("ignore_invalid_headers off; location /a/ { real_ip_header A; }", "unneeded: `ignore_"),
        ("proxy_cache_min_uses 2;", "dropped: `proxy_cache_min_uses`"),
        ("chunked_transfer_encoding off;", "dropped: `chunked_transfer_encoding`"),
        ("postpone_output 0;", "unneeded: `postpone_output`"),
        ("grpc_read_timeout 1h;", "unneeded: `grpc_read_timeout`"),
        ("grpc_socket_keepalive on;", "dropped: `grpc_socket_keepalive`"),
    ] {
        assert_eq!(assert_listed(line, listed, "routing is as in nginx; access is as in nginx"), 0);
    }
}

#[test]
fn text_stays_text_and_secrets_stay_out_of_the_report() {
    let import = Import::text(format!(
        "server {{ {PROXY}
            proxy_set_header X-Note 'a: [b] # \"c\" &d';
            proxy_set_header X-Number 010;
            proxy_set_header Authorization 'Bearer hunter2$suffix';
            set $key hunter2;
            if ($http_key = hunter2) {{ return 302 /; }}
            location /a/ {{ proxy_pass http://me:hunter2@10.0.0.1; }}
            '\u{1b}[2J\\nforged' on;
        }}"
    ));
    let routes = import.value()["routes"].as_sequence().unwrap().clone();
    let set = &routes.last().unwrap()["request_headers"]["set"];
    assert_eq!(set["X-Note"], "a: [b] # \"c\" &d");
    assert_eq!(set["X-Number"], "010");
    assert!(!import.report.contains("hunter2"), "{}", import.report);
    assert_contains(&import.report, "`?[2J?forged`");
}

#[test]
fn the_report_says_that_an_auth_services_refusals_differ() {
    let import = Import::text(
        "server {
            location = /check { internal; proxy_pass http://10.0.0.2; }
            location / { auth_request /check; proxy_pass http://10.0.0.1; }
        }",
    );
    assert_contains(&import.report, "its 429 or redirect in place of a 500");
    assert_eq!(import.code, 0, "{}", import.report);
}

#[test]
fn a_limit_that_a_rewrite_always_leaves_behind_is_unneeded() {
    let import = Import::text(format!(
        "limit_req_zone $binary_remote_addr zone=a:1m rate=1r/s;
        server {{ {PROXY} location /rw {{ limit_req zone=a; rewrite ^ /g last; }} }}"
    ));
    assert_contains(&import.report, "unneeded: `limit_req` is never applied");
    assert_eq!(import.code, 0);
}
