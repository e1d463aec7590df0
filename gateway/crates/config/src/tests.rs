use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

mod mistakes;

const HEAD: &str =
    "listeners:\n  - address: 127.0.0.1:8080\nroutes:\n  - pool: app\npools:\n  app:\n";

pub(crate) fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text.as_bytes(), Path::new("/etc/evenkeel")).map_err(|error| error.to_string())
}

/// A file whose pool has one backend on line 7, and `line` on line 8.
fn with_pool_line(line: &str) -> String {
    format!("{HEAD}    backends: [127.0.0.1:9001]\n    {line}\n")
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let error = parse(text).unwrap_err();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn the_way_a_file_is_typed_changes_nothing() {
    let clean = format!(
        "{HEAD}    algorithm: swrr\n    slow_start: 1500ms\n    backends:\n      - 127.0.0.1:1\n      \
         - {{address: 'app.test:2', weight: 2, backup: true}}\n"
    );
    let typed = format!(
        "\u{feff}---\n\nversion: 1\n{HEAD}    Algorithm: SWRR  \n\n    slow_start: 1.5 S\n    backends:\n      \
         - {{address: 'APP.test:2', WEIGHT: \"2\", backup: Yes}} # spare\n      - ' 127.0.0.1:1'\n..."
    );
    assert_eq!(parse(&typed.replace('\n', "\r\n")).unwrap().pools, parse(&clean).unwrap().pools);
}

#[test]
fn errors_give_the_line_the_key_and_the_fix() {
    for (line, expected) in [
        (
            "algoritm: swrr",
            "line 8: pools.app.algoritm: unknown key `algoritm`; did you mean `algorithm`?",
        ),
        (
            "algorithm: fastest",
            "line 8: pools.app.algorithm: unknown value `fastest`; expected one of: swrr,",
        ),
        ("backends: []", "line 8: the key `backends` is given twice"),
        ("slow_start: 10", "pools.app.slow_start: expected a time with its unit"),
        ("slow_start: 18446744073709551615s 1000ms", "too long for a time"),
        ("'health_check':", "write `{}` for the defaults"),
        ("discovery: [{type: file, path: ''}]", "discovery[0].path: is empty"),
        ("hash: {key: 'cookie:'}", "hash.key: expected client_ip, path, uri, host, header:NAME"),
        ("ralb: {header: Content-Length}", "ralb.header: expected a header of its own"),
        ("tls: {ca: lost.pem}", "tls.ca: /etc/evenkeel/lost.pem: cannot be read"),
        ("tls: {cert: a.pem}", "needs both `cert` and `key`"),
        ("slow_start: 1M", "could mean minutes or months"),
        ("timeouts: {read: 0s}", "pools.app.timeouts.read: must be at least 1ms"),
        ("retries: {attempts: 0}", "expected a number from 1 to 16, found 0"),
        ("ralb: {max_ratio: nan}", "expected a number, found `nan`"),
        ("health_check: {statuses: [2000]}", "health_check.statuses[0]: expected 503"),
        ("discovery: [{path: a}]", "discovery[0]: expected one of: file, http"),
        ("discovery: [{type: file}]", "discovery[0]: the key `path` is missing"),
        ("discovery: [{type: dns, name: a, record: srv, port: 1}]", "discovery[0].port: SRV"),
    ] {
        assert_refused(&with_pool_line(line), expected);
    }
    let file = with_pool_line("");
    assert_refused(
        &file.replace("pool: app", "pool: ap"),
        "line 4: routes[0].pool: unknown pool `ap`; did you mean `app`?",
    );
    assert_refused(
        &file.replace("- pool: app", "[{pool: app}, {pool: app, path: /}]"),
        "*/ is already matched by routes[0]",
    );
    assert_refused(
        &format!("{file}admin: {{address: '0.0.0.0:8080'}}"),
        "admin.address: 0.0.0.0:8080 is already taken",
    );
    assert_refused(&format!("{file}version: 2\nnovelty: 1"), "reads version 1, not 2");
    assert_refused(&format!("{file}---\n{file}"), "a second YAML document");
    assert_refused(&format!("{file}\0slow_start: 1s"), "NUL");
    for (route, expected) in [
        ("{}", "needs `pool`, `split`"),
        ("{redirect: 'https://a.test/path'}", "with no path"),
        ("{pool: app, max_body_size: 10 bits}", "expected a size"),
        ("{pool: app, request_headers: {remove: [Content-Length]}}", "frames the message"),
        ("{pool: app, rate_limit: {per_second: 0}}", "from 0.001"),
    ] {
        assert_refused(&file.replace("pool: app", route), expected);
    }
    assert_refused(
        &file.replace(":8080", ":8080\n    proxy_protocol: true"),
        "needs server.trusted_proxies",
    );
    assert_refused("# nothing\n", "is empty");
}

#[test]
fn bad_backends_are_named() {
    for (backend, expected) in [
        ("127.0.0.1", "add the port"),
        ("127.0.0.256:80", "neither an IP address nor a host name"),
        ("a:1 b:2", "is a comma missing"),
        ("127.0.0.1:0", "port 0"),
        ("127.0.0.1:9001", "backends[1]: 127.0.0.1:9001 is listed twice"),
        ("http://user:secret@a:80", "leave out the scheme"),
        ("'::1:80'", "write IPv6 as"),
        ("[::1]:80", "IPv6 address needs quotes"),
        ("{address: 'a:1', weight: 65536}", "weight: expected a whole number from 0 to 65535"),
        ("{address: 'a:1', weight: 1.5}", "found `1.5`"),
        ("{address: 'a:1', weight: }", "found nothing"),
    ] {
        let file = format!("{HEAD}    backends:\n      - 127.0.0.1:9001\n      - {backend}\n");
        assert_refused(&file, expected);
        assert_refused(&file, "line 9: ");
    }
}

#[test]
fn anchors_merge_through_any_number_of_levels() {
    let shared = "x-a: &base {slow_start: 9s}\nx-b: &base {slow_start: 5s, keepalive: false}\n\
                  x-c: &more {<<: *base, algorithm: ralb}\n";
    let pool = "<<: [*more, {algorithm: swrr}]\n    keepalive: true";
    let pool = &parse(&format!("{shared}{}", with_pool_line(pool))).unwrap().pools["app"];
    assert_eq!(
        (pool.algorithm, pool.slow_start, pool.keepalive),
        (Algorithm::Ralb, Duration::from_secs(5), true)
    );
}

#[test]
fn paths_are_relative_to_the_file() {
    let config = parse(&with_pool_line("discovery: [{type: file, path: app.yaml}]")).unwrap();
    assert_eq!(config.pools["app"].discovery[0].to_string(), "file /etc/evenkeel/app.yaml");
}

#[test]
fn limits_are_refused() {
    let laughs: String = (1..30)
        .map(|level| format!("x-{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)))
        .collect();
    assert_refused(&format!("x-0: &a0 ha\n{laughs}"), "aliases expanded");
    assert_refused(&format!("x-a: [[{}]]", "a,".repeat(8 << 20)), "commas and brackets");
    assert_refused("x-a: &a [*a]", "inside its own anchor");
    assert_refused(&"- ".repeat(100_000), "nested deeper");
    assert!(parse(&"[".repeat(100_000)).is_err());
    assert_refused(&" ".repeat(MAX_DOCUMENT_BYTES + 1), "limit of 32 MiB");

    let list: String = (0..=MAX_BACKENDS).map(|i| format!("      - h{i}:1\n")).collect();
    assert_refused(&format!("{HEAD}    backends:\n{list}"), "limit of 100000 backends");
    assert!(
        parse_backend_list(list.as_bytes(), Syntax::Yaml, ListFormat::default())
            .unwrap_err()
            .to_string()
            .contains("100000")
    );
}

#[test]
fn backend_lists_take_prometheus_target_groups() {
    let groups = br#"[
	{"targets": ["127.0.0.1:1", "[::1]:2"], "labels": {"team": "a\/\u00e9\ud83d\ude00", "weight": "3"}},
	{"targets": [], "labels": null}
]"#;
    let plain = b"- {address: '127.0.0.1:1', weight: 3}\n- {address: '[::1]:2', weight: 3}";
    assert_eq!(
        parse_backend_list(groups, Syntax::Json, ListFormat::default()).unwrap(),
        parse_backend_list(plain, Syntax::Yaml, ListFormat::default()).unwrap()
    );
    assert_eq!(parse_backend_list(b"[]", Syntax::Yaml, ListFormat::default()).unwrap(), []);
    assert!(
        parse_backend_list(b"[unix:/run/a.sock]", Syntax::Yaml, ListFormat::default()).is_err()
    );
    assert!(parse_backend_list(b"", Syntax::Yaml, ListFormat::default()).is_err());
}

#[test]
fn a_url_shows_no_secret() {
    let source = "discovery: [{type: http, url: 'https://me:s3cret@sd.test/s3cret?key=s3cret'}]";
    let config = parse(&with_pool_line(source)).unwrap();
    assert_eq!(config.pools["app"].discovery[0].to_string(), "http https://sd.test");
    assert!(!format!("{config:?}").contains("s3cret"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_read_or_refused_in_one_line(
        at: prop::sample::Index,
        cut in 0..12usize,
        junk in "[-:&*!|>\\[\\]{}#'\"%,?<\t\n a1é]{0,6}",
    ) {
        let mut file = with_pool_line("health_check: {type: tcp, statuses: [2xx], interval: 1s}");
        let start = at.index(file.len());
        file.replace_range(start..(start + cut).min(file.len()), &junk);
        if let Err(error) = parse(&file) {
            prop_assert!(!error.is_empty() && !error.contains('\n'), "{}", error);
        }
    }
}

#[test]
fn a_json_list_is_refused_at_its_first_bad_item_without_being_read_whole() {
    let wide = format!(r#"[{{"targets": [], "labels": {{"a": [{}0]}}}}]"#, "0,".repeat(250_000));
    for (text, cause) in [
        (r#"["a:1", 0, junk"#, "[1]"),
        (r#"[{"a": 0}, junk"#, "unknown key `a`"),
        (r#"["a:1", junk"#, "not valid JSON"),
        (r#"["a:1"] junk"#, "not valid JSON"),
        (&wide, "limit of 250000 commas"),
    ] {
        let error = parse_backend_list(text.as_bytes(), Syntax::Json, ListFormat::default())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn large_junk_is_refused_before_it_is_parsed_and_a_large_bracketed_list_is_read() {
    let pairs = "a: 0,".repeat(300_000);
    for (text, syntax, cause) in [
        (format!("[[{pairs}0]]"), Syntax::Yaml, "limit of 250000 commas"),
        (format!("- [{pairs}"), Syntax::Yaml, "limit of 250000 commas"),
        (format!(r#"{{"x": [{}0]}}"#, "0,".repeat(300_000)), Syntax::Json, "expected a list"),
    ] {
        let error = parse_backend_list(text.as_bytes(), syntax, ListFormat::default())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
    let item = |port| format!("{{address: '[::1]:{port}', weight: 2, down: false}},\r\n");
    let text = format!("# A list\r\n---\r\n[{}]", (1..=60_000).map(item).collect::<String>());
    assert_eq!(
        parse_backend_list(text.as_bytes(), Syntax::Yaml, ListFormat::default()).unwrap().len(),
        60_000
    );
}

#[test]
fn a_sources_port_fills_in_where_an_address_has_none() {
    let text =
        br#"["a", "b:1", {"address": "::1"}, {"targets": ["10.0.0.1", "[::2]", "[::3]:1"]}]"#;
    let entries =
        parse_backend_list(text, Syntax::Json, ListFormat { port: Some(80), has_overrides: false })
            .unwrap();
    let found: Vec<_> = entries.iter().map(|entry| entry.endpoint.to_string()).collect();
    assert_eq!(found, ["a:80", "b:1", "[::1]:80", "10.0.0.1:80", "[::2]:80", "[::3]:1"]);
}

#[test]
fn a_pools_name_may_be_in_any_script() {
    for (name, is_valid) in
        [("हिन्दी", true), (&*"池".repeat(128), true), (&"池".repeat(129), false), ("a b", false)]
    {
        let text = format!(
            "{{listeners: [{{address: '127.0.0.1:0'}}], routes: [{{pool: {name}}}], pools: {{{name}: {{backends: ['a:1']}}}}}}"
        );
        assert_eq!(Config::parse(text.as_bytes(), Path::new("")).is_ok(), is_valid, "{name}");
    }
}

#[test]
fn a_collectors_headers_are_checked_and_never_shown() {
    let file = |keys: &str| format!("tracing: {{endpoint: 'a:1', {keys}}}\n{}", with_pool_line(""));
    let config = parse(&file("headers: {X-Key: hunter2, X-Scope-OrgID: 7}")).unwrap();
    assert!(!format!("{:?}", config.tracing).contains("hunter2"));
    for (keys, expected) in [
        (r#"headers: {X-Key: "hunter2\na"}"#, "tracing.headers.X-Key: holds a line break"),
        ("headers: {X-Key: [hunter2]}", "tracing.headers.X-Key: "),
        ("headers: {X-Key:hunter2}", "with a colon and a space"),
        ("headers: 'X-Key=hunter2'", "tracing.headers: "),
        ("headers: {Content-Type: hunter2}", "always uncompressed protobuf"),
        ("headers: {authorization: hunter2}, token_file: a", "is also set by `token_file`"),
        ("token_file: lost", "tracing.token_file: /etc/evenkeel/lost: cannot be read"),
        ("token: hunter2", "name that in `token_file`"),
    ] {
        let error = parse(&file(keys)).unwrap_err();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_access_logs_fields_are_checked() {
    let many: String = (0..33).map(|number| format!("f{number}: a, ")).collect();
    for (fields, expected) in [
        ("Status: a", "the log has its own field `Status`"),
        ("'a b': c", "a field's name is up to 64 ASCII letters"),
        (&format!("{}: c", "a".repeat(65)), "a field's name is up to 64"),
        ("a: '{tenant}'", "access_log.fields.a: unknown variable `tenant`"),
        ("a: '{uri'", "access_log.fields.a: has a `{` with no `}`"),
        ("a: {user}", "put the template in quotes"),
        ("a: {header:x-tenant}", "put the template in quotes"),
        (&format!("a: {}", "b".repeat(1_025)), "exceeds the limit of 1024 bytes"),
        (&many, "access_log.fields: exceeds the limit of 32 fields"),
    ] {
        let file = format!("access_log: {{fields: {{{fields}}}}}\n{}", with_pool_line(""));
        assert_refused(&file, expected);
    }
}
