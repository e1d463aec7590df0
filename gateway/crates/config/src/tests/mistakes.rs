//! What new users and nginx users write, and the fix that each is told.

use super::*;

/// Reports every miss at once.
#[track_caller]
fn assert_fixes(refusal: impl Fn(&str) -> Option<String>, cases: &[(&str, &str)]) {
    let mut misses = Vec::new();
    for (mistake, fix) in cases {
        let message = refusal(mistake).unwrap_or_else(|| "accepted".into());
        if !message.contains(fix) || message.contains("secret") {
            misses.push(format!("{mistake:?} should give {fix:?}, not: {message}"));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

fn replacing(part: &'static str) -> impl Fn(&str) -> Option<String> {
    move |mistake| parse(&with_pool_line("").replacen(part, mistake, 1)).err()
}

#[test]
fn in_the_file_as_a_whole() {
    assert_fixes(
        |file| parse(file).err(),
        &[
            ("", "it needs `listeners`, `routes` and `pools`"),
            ("http {\n  server {\n    listen 80;\n  }\n}\n", "evenkeel import-nginx"),
            ("upstream a {\n  server a:1; # one\n  server b:1;\n}\n", "evenkeel import-nginx"),
            ("- 127.0.0.1:9001", "keys from: version, server"),
            ("upstreams: {}", "did you mean `pools`?"),
            ("listen: 80", "did you mean `listeners`?"),
            ("backends: [a:1]", "it belongs in `pools.NAME`"),
            ("threads: 2", "it belongs in `server`"),
            ("worker_processes: auto", "write `server: {threads: N}`"),
            ("server: {listeners: []}", "it belongs at the top level"),
            ("routes: []", "add `listeners: [{address: 127.0.0.1:8080}]`"),
            ("pools: [{name: app}]", "write `NAME: ...` for each, with no `-`"),
            ("admin: 127.0.0.1:9901", "keys from: address, token_file"),
            ("admin: {token: secret}", "name that in `token_file`"),
            ("admin: {token:secret}", "write `token: VALUE`, with a colon and a space"),
            ("access_log: off", "leave the key out"),
            ("access_log:\n  path: -\n", "a dash needs quotes"),
            ("access_log: {format: main}", "did you mean `combined`?"),
            ("metrics: {enabled: true}", "a block is on when it is there"),
            ("server:\n\tthreads: 2", "spaces, not tabs"),
            ("server:\n  threads: 2\n   drain_timeout: 1s", "check the indentation"),
            ("server: {threads: 2\nroutes: []", "a missing comma, `]` or `}`"),
            ("```yaml\nversion: 1\n```\n", "remove the Markdown fence"),
            ("version:\u{a0}1\nserver: {}", "no-break spaces"),
            ("server: *shared", "define `&NAME` above"),
            ("server:\n  state_file: \"a\n", "close the quote"),
        ],
    );
}

#[test]
fn in_a_listener() {
    assert_fixes(
        replacing("- address: 127.0.0.1:8080"),
        &[
            ("address: 127.0.0.1:8080", "start each item with `- `"),
            ("- 127.0.0.1:8080", "keys from: address"),
            ("- address: 8080", "write 0.0.0.0:8080 for every interface"),
            ("- address: :8080", "write 0.0.0.0:8080"),
            ("- address: localhost:8080", "write 127.0.0.1:8080"),
            ("- address: 443 ssl", "keys of their own, such as `tls`"),
            ("- address: 0.0.0.0:80;", "ends with `;`"),
            ("- address: 0.0.0.0:${PORT}", "variables are not expanded"),
            ("- address: {{ listen }}", "must be filled in first"),
            ("- address: “0.0.0.0:80”", "typographic quotes"),
            ("- {address:0.0.0.0:80}", "with a colon and a space"),
            ("- port: 8080", "both parts in `address`"),
            ("- ssl: true", "did you mean `tls`?"),
            ("- tls: {cert: a, key: b}", "write `certificates: [{cert: FILE, key: FILE}]`"),
            ("- server_name: a.test", "write `host` in a route"),
        ],
    );
}

#[test]
fn in_a_route() {
    assert_fixes(
        replacing("pool: app"),
        &[
            ("proxy_pass: http://app", "write `pool: NAME`"),
            ("pool: http://me:secret@app", "addresses go in that pool's `backends`"),
            ("pool: App", "did you mean `app`?"),
            ("pool: [app]", "write one value"),
            ("path: /a\n  - pool: app", "take the `-` off"),
            ("location: /a", "did you mean `path`?"),
            ("path: ~ \\.php$", "or else use `regex`"),
            ("path: /api/*", "leave out the *"),
            ("host: a.test b.test", "write a list"),
            ("host: []", "host: is empty, so nothing would match"),
            ("host: [a.test, A.test]", "host: lists a.test twice"),
            ("host: *.a.test", "a wildcard needs quotes"),
            ("backends: [a:1]", "it belongs in `pools.NAME`"),
            ("rewrite: ^/a/(.*) /$1", "after `regex`, /v2/{1}"),
            ("root: /var/www", "write `files: {root: DIRECTORY}`"),
            ("{pool: app, path: /a, exact: /b}", "takes one of `path`, `exact`"),
            ("{pool: app, regex: '(?!secret)'}", "not a valid regex: look-around"),
            ("{pool: app, methods: GET}", "put it in `[ ]`"),
            ("{pool: app, methods: []}", "nothing would match"),
            ("{pool: app, listeners: [public]}", "unknown listener `public`"),
            ("{pool: app, headers: {set: {A: b}}}", "headers.set.A: unknown key"),
            ("{pool: app, headers: {A: {}}}", "headers.A: needs a value"),
            ("{pool: app, respond: {}}", "pool: would never be used"),
            ("{pool: app, allow: }", "has no value"),
            ("{pool: app, deny: [all]}", "with `allow`, all others are denied"),
            ("{pool: app, rewrite: '/{1}'}", "rewrite: unknown variable `1`"),
            ("{pool: app, request_headers: {set: {A: {template: '{ip}'}}}}", "one of: client_ip"),
            ("{pool: app, request_headers: {set: {A: {client_ip}}}}", "expected one of: template"),
            ("{pool: app, auth: {pool: sso, path: /}}", "auth: unknown pool `sso`"),
            ("{pool: app, basic_auth: {file: none}}", "none: cannot be read"),
            ("{pool: app, error_pages: {5xx: {}}}", "one status from 400 to 599"),
            ("split: {app: 0}", "needs a share above 0"),
            (
                "split: {app: {share: 1, response_headers: {set: {A: {template: '{claim:a}'}}}}}",
                "split: `claim:NAME` needs",
            ),
            (
                "split: {app: {share: 1, request_headers: {set: {A: {template: '{cache_status}'}}}}}",
                "split: `cache_status` is known only",
            ),
            (
                "files: {root: ., fallback: {template: '/{cache_status}'}}",
                "files: `cache_status` is known only",
            ),
            ("split: {app: 95%}", "with no unit"),
            ("redirect: /login", "write `{location: URL}`"),
            ("redirect: 'https://a.test{uri}'", "write `{location: {template: URL}}`"),
            ("respond: {status: 204, body: a}", "a 204 has no body"),
            ("gzip: on", "did you mean `compression`?"),
            ("buffer: false", "write `{request: never, response: never}`"),
            ("buffer: Never", "write `{request: never, response: never}`"),
            ("buffer: {request: off}", "write `never`"),
            ("client_max_body_size: 1m", "write `max_body_size`"),
            ("rate_limit: {per_second: 10r/s}", "with no unit, as in `10`"),
            ("request_headers: {set: 'Authorization: secret'}", "write `NAME: ...`"),
            ("request_headers: {set: {X-Key:secret}}", "write `X-Key: VALUE`"),
            ("request_headers: {X-Team: shop}", "expected one of: set, add, remove"),
        ],
    );
}

#[test]
fn in_a_pool() {
    assert_fixes(
        |line| parse(&with_pool_line(line)).err(),
        &[
            ("servers: []", "did you mean `backends`?"),
            ("health-check: {}", "did you mean `health_check`?"),
            ("health_check: /healthz", "keys from: type, path"),
            ("health_check: {type: https}", "checks use the pool's `tls`"),
            ("health_check: {interval: 5}", "write `5s` or `5ms`"),
            ("max_fails: 3", "it belongs in `pools.NAME.passive_health`"),
            ("timeout: 5s", "did you mean `timeouts`?"),
            ("proxy_read_timeout: 5s", "write `timeouts: {read: TIME}`"),
            ("retries: 3", "keys from: attempts"),
            ("keepalive: 32", "expected true or false"),
            ("algorithm: ip_hash", "write `hash`"),
            ("algorithm: round-robin", "did you mean `round_robin`?"),
            ("algorithm: least_conn;", "ends with `;`"),
            ("protocol: https", "write `tls: {}`"),
            ("panic_threshold_percent: 50%", "as in `50`"),
            ("discovery: {type: file, path: a}", "start each item with `- `"),
            ("discovery: ['https://me:secret@sd.test']", "write `{type: http, url: URL}`"),
            ("discovery: [{type: k8s}]", "did you mean `kubernetes`?"),
            ("discovery: [{type: file, file: a}]", "did you mean `path`?"),
            ("discovery: [{type: consul, service: a}]", "add `address: IP:PORT`"),
        ],
    );
}

#[test]
fn in_a_discovery_file() {
    let refusal = |name: &'static str| {
        move |text: &str| {
            parse_backend_file(Path::new(name), text.as_bytes(), ListFormat::default())
                .err()
                .map(|e| e.to_string())
        }
    };
    assert_fixes(
        refusal("app.yaml"),
        &[
            ("# none yet\n", "write `[]`"),
            ("a:1\nb:1\n", "as in `- 127.0.0.1:9001`"),
            ("backends: [a:1]", "under no key"),
            ("targets: [a:1]", "put this item in a list"),
            ("- server a:1 weight=5;", "`{address: HOST:PORT, weight: 2}`"),
            ("- a:1 backup", "`{address: HOST:PORT, backup: true}`"),
            ("- a:1,b:1", "list one an item"),
            ("- a:1;", "ends with `;`"),
            ("- me:secret@a:1", "`...@a:1` is not HOST:PORT"),
            ("- address: a:1\n\tweight: 2", "spaces, not tabs"),
            ("- 9001", "add the host, as in 127.0.0.1:9001"),
            ("- /run/app.sock", "unix:PATH"),
            ("- address:a:1", "put a space after `address:`"),
            ("- {host: a, port: 1}", "both parts in `address`"),
            ("- {address: a:1, weight=5}", "write `weight: VALUE`"),
            ("- {address: a:1, max_fails: 3}", "`pools.NAME.passive_health`"),
            ("- {targets: [a:1], weight: 2}", "write `labels: {weight"),
            ("- targets: a:1", "put it in `[ ]`"),
        ],
    );
    assert_fixes(refusal("app.json"), &[("", "write `[]`"), ("[\"a:1\",]", "no trailing commas")]);
}

#[test]
fn valid_settings_that_look_like_mistakes_are_doubted() {
    let warnings = |route: &str| {
        let file = with_pool_line("").replace("pool: app", &format!("{{pool: app, {route}}}"));
        parse(&file).unwrap().warnings().pop()
    };
    assert_fixes(
        warnings,
        &[
            ("host: _", "routes[0].host: `_` matches only that name"),
            ("request_headers: {add: {X-A: '{client_ip}'}}", "write `{template:"),
            ("regex: (.*), rewrite: /$1", "a group is `{1}`"),
            (
                "priority: 1}\n  - {pool: app, exact: /a",
                "routes[1]: can never match, since routes[0]",
            ),
            ("regex: ^/a}\n  - {pool: app, path: /a/b", "routes[1]: can never match"),
            ("methods: [GET, PUT]}\n  - {pool: app, methods: [PUT]", "routes[1]: can never match"),
            ("path: '/users/{id}'", "only the plain prefix"),
            ("request_headers: {set: {X-Real-IP: $remote_addr}}", "X-Real-IP: is sent as written"),
            ("request_headers: {set: {X-Key: 'a ${secret}'}}", "variables are not expanded"),
        ],
    );
    assert_eq!(warnings("path: /$metadata, response_headers: {set: {X-Price: $5}}"), None);

    let log = |path| parse(&format!("access_log: {{path: {path}}}\n{}", with_pool_line("")));
    let counts = ["off", "stdout", "/dev/stdout", "'-'"].map(|p| log(p).unwrap().warnings().len());
    assert_eq!(counts, [1, 1, 0, 0]);
}

#[test]
fn settings_that_have_no_effect_where_they_stand_are_doubted() {
    let warnings = |pool: &str| parse(&format!("{HEAD}    {{{pool}}}")).unwrap().warnings().pop();
    let of_check = |check: &str| warnings(&format!("backends: [a:1], health_check: {{{check}}}"));
    assert_fixes(
        of_check,
        &[
            ("type: tcp, path: /up", "pools.app.health_check.path: has no effect without `type: h"),
            ("type: grpc, statuses: [200]", "statuses: has no effect without `type: http`"),
            ("type: tcp, host: a.test", "host: has no effect with `type: tcp`"),
            ("service: shop.Cart", "service: has no effect without `type: grpc`"),
        ],
    );
    for sound in ["type: tcp", "path: /up, statuses: [200]", "type: grpc, host: a, service: b"] {
        assert_eq!(of_check(sound), None);
    }

    let of_weight = |(algorithm, weight)| {
        warnings(&format!(
            "algorithm: {algorithm}, backends: [a:1, {{address: b:1, weight: {weight}}}]"
        ))
    };
    let weights = [("round_robin", 2), ("round_robin", 1), ("round_robin", 0), ("swrr", 2)];
    assert_eq!(weights.map(|case| of_weight(case).is_some()), [true, false, false, false]);

    let of_route = |route: &str| {
        parse(&with_pool_line("").replace("pool: app", route)).unwrap().warnings().pop()
    };
    assert_fixes(
        of_route,
        &[
            ("{redirect: {location: 'https://a.test{target}'}}", "location: is sent as written"),
            ("{redirect: https, max_body_size: 1m}", "max_body_size: has no effect without `pool`"),
            ("{redirect: https, request_headers: {remove: [a]}}", "request_headers: has no effect"),
        ],
    );
    assert_eq!(of_route("{redirect: https, pool: app, max_body_size: 1m}"), None);
}

#[test]
fn in_a_rollback() {
    let refusal = |routes: &str| {
        let pools = "pools: {a: {backends: [127.0.0.1:1]}, b: {backends: [127.0.0.1:2]}}";
        let routes = routes.replace("SPLIT", "split: {a: 9, b: 1}");
        parse(&format!("listeners: [{{address: 127.0.0.1:80}}]\nroutes: [{routes}]\n{pools}")).err()
    };
    assert_fixes(
        refusal,
        &[
            ("{name: shop, pool: a, rollback: {to: a}}", "needs a `split`"),
            ("{SPLIT, rollback: {to: a}}", "needs the route's `name`"),
            ("{name: shop, SPLIT, rollback: {to: stable}}", "rollback.to"),
            ("{name: shop, SPLIT, rollback: {}}", "`to`"),
            ("{name: shop, SPLIT, rollback: true}", "max_latency_ratio"),
            (
                "{name: shop, SPLIT, rollback: {to: a, max_latency_ratio: 0.5}}",
                "2 for twice as slow",
            ),
            (
                "{name: shop, SPLIT, rollback: {to: a}}, {name: shop, path: /api, SPLIT}",
                "the same `split` and `rollback`",
            ),
        ],
    );
}

#[test]
fn in_the_names_that_a_backend_must_prove() {
    assert_fixes(
        |name| parse(&with_pool_line(&format!("tls: {{subject_alt_names: ['{name}']}}"))).err(),
        &[("URI:spiffe://a.test/api", "the name alone"), ("spiffe://a.test/a b", "the name alone")],
    );
}

#[test]
fn in_the_client_certificates_of_two_listeners() {
    let directory = tempfile::tempdir().unwrap();
    let pair = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
    let pem = pair.cert.pem() + &pair.signing_key.serialize_pem();
    std::fs::write(directory.path().join("a.pem"), pem).unwrap();
    for (mode, is_weaker) in [("required", false), ("optional", true), ("unverified", true)] {
        let tls = "certificates: [{cert: a.pem, key: a.pem}], client_ca: a.pem";
        let text = format!(
            "listeners: [{{address: 127.0.0.1:1, tls: {{{tls}}}}}, {{address: 127.0.0.1:2, tls: {{{tls}, client_auth: {mode}}}}}]
routes: [{{pool: app}}]
pools: {{app: {{backends: [127.0.0.1:9001]}}}}"
        );
        let warnings = Config::parse(text.as_bytes(), directory.path()).unwrap().warnings();
        assert_eq!(warnings.iter().any(|line| line.contains("walked around")), is_weaker, "{mode}");
    }
}
