use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::exposure::{EXPOSED, Exposure};
use crate::{Config, ConfigError, Environment};

const LISTENERS: &str = "listeners: [{address: 127.0.0.1:80}]\n";
const POOLS: &str = "pools: {app: {backends: [127.0.0.1:1]}}\n";

/// Loads `main`, with `files` beside it. Every variable is set to `s3cret`, except `WEIGHT`.
fn load(main: &str, files: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files.iter().chain(&[("main.yaml", main)]) {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let environment: Environment = |name| Ok(if name == "WEIGHT" { "7" } else { "s3cret" }.into());
    Config::load(&directory.path().join("main.yaml"), Some(environment))
}

fn with_routes(routes: &str) -> String {
    format!("{LISTENERS}{POOLS}routes: [{routes}]\n")
}

fn shown(config: &Config) -> Value {
    serde_json::from_str(config.effective.without_secrets().get()).unwrap()
}

#[test]
fn no_secret_is_shown_wherever_it_stands() {
    let text = r#"
listeners: [{address: 127.0.0.1:80}]
tracing: {endpoint: "https://user:s3cret@otel.test/s3cret?key=s3cret", headers: {X-Key: s3cret, X-Pin: 424242}}
access_log: {fields: {key: "s3cret {client_ip}"}}
error_pages: {503: {body: s3cret}}
routes:
  - path: /hook/${HOOK}
    headers: {X-Key: s3cret, X-Pin: 424242, X-Other: {regex: s3cret}}
    query: {key: {equals: s3cret}}
    cookies: {session: s3cret}
    when: {"{header:x-key}": s3cret}
    rewrite: /v2?key=s3cret
    retries: {statuses: [429, 5xx]}
    auth: {pool: app, path: "/check?key=s3cret", sign_in: "https://sso.test/?key=s3cret",
           request_headers: {set: {Authorization: Bearer s3cret}}}
    request_headers: {set: {X-Key: {template: "s3cret {client_ip}"}}, add: {X-More: [s3cret, 424242]}}
    response_headers: {set: {X-Key: "${UNSET:-s3cret}"}}
    pool: app
  - {path: /c, pool: app, jwt: {jwks: "https://sso.test/keys?key=s3cret", audience: shop}}
  - {path: /a, respond: {body: s3cret}}
  - {path: /b, redirect: {location: "https://other.test/?key=s3cret"}}
pools:
  app:
    backends: [{address: 127.0.0.1:1, weight: "${WEIGHT}"}]
    health_check: {path: "/health?key=s3cret"}
    overrides: {type: http, url: "user:s3cret@ops.test", token_file: s3cret}
    discovery: [{type: consul, service: app, address: "http://consul.test:8500/?token=s3cret"}]
    ralb: {prometheus: {url: "${PROMETHEUS}"}}
"#;
    let shown = shown(&load(text, &[]).unwrap());
    let text = shown.to_string();
    assert!(!text.contains("s3cret") && !text.contains("424242"), "{shown:#}");
    assert_eq!(shown["tracing"]["endpoint"], "https://(hidden)@otel.test/(hidden)");
    assert_eq!(shown["routes"][0]["path"], "/hook/${HOOK}");
    assert_eq!(shown["routes"][0]["headers"]["X-Key"], "(hidden)");
    assert_eq!(shown["routes"][0]["retries"]["statuses"], json!([429, "5xx"]));
    assert_eq!(
        shown["routes"][1]["jwt"],
        json!({"jwks": "https://sso.test/(hidden)", "audience": "shop"})
    );
    let pool = &shown["pools"]["app"];
    assert_eq!(pool["backends"], json!([{"address": "127.0.0.1:1", "weight": 7}]));
    assert_eq!(pool["health_check"]["path"], "/health?(hidden)");
}

#[test]
fn a_url_keeps_only_its_origin() {
    for (url, expected) in [
        ("https", "https"),
        ("http://a.test:1/", "http://a.test:1/"),
        ("a.test?key=1", "a.test/(hidden)"),
        ("http://user:pass/word@a.test", "http://(hidden)"),
        ("http://a.test/?user=a@b", "http://(hidden)"),
        ("a.test/key?next=http://b.test", "a.test/(hidden)"),
    ] {
        assert_eq!(Exposure::Url.censor(url).as_deref().unwrap_or(url), expected);
    }
}

#[test]
fn every_exposed_key_exists() {
    fn has(shape: &super::shape::Shape, path: &[&str]) -> bool {
        match path {
            [] => true,
            ["*", rest @ ..] => has(shape.entry(), rest),
            [key, rest @ ..] => shape.known_key(key).is_some_and(|(_, inner)| has(inner, rest)),
        }
    }
    for (block, keys, _) in EXPOSED {
        for key in keys.split(' ') {
            let exists = ["", ".listeners", ".routes", ".pools.*"].iter().any(|start| {
                let path = format!("{start}{block}.{key}");
                has(&super::shape::FILE, &path.split('.').skip(1).collect::<Vec<_>>())
            });
            assert!(exists, "{block}.{key}");
        }
    }
}

#[test]
fn the_layout_of_the_files_changes_neither_what_is_shown_nor_the_hash() {
    let plain = "listeners: [{address: 127.0.0.1:80}]
routes: [{pool: a, compression: true, timeouts: {read: 5m}}, {path: /b, files: {root: more/www}}]
pools: {a: {algorithm: swrr, backends: [{address: 127.0.0.1:1, weight: 2}]}, b: {backends: [127.0.0.1:2]}}";
    let main = "\u{feff}# A comment.\r\nx-slow: &slow {read: 5m}\r\ninclude: [more/*.yaml]\r\n\
        Pools:\r\n  b: {backends: ['127.0.0.1:2']}\r\n\
        routes:\r\n  - {timeouts: *slow, Compression: Yes, pool: a}\r\nlisteners: [{address: 127.0.0.1:80}]";
    let included = "routes: [{files: {root: www}, path: /b}]
pools: {a: {backends: [{weight: '2', address: 127.0.0.1:1}], algorithm: SWRR}}";
    let files = [("more/a.yaml", included), ("more/www/index.html", "")];
    let (plain, typed) = (load(plain, &files).unwrap(), load(main, &files).unwrap());
    assert_eq!(shown(&plain), shown(&typed));
    assert_eq!(plain.effective.hash(), typed.effective.hash());
    assert_eq!(
        shown(&typed)["routes"][0],
        json!({"compression": true, "pool": "a", "timeouts": {"read": "5m"}})
    );
    assert!(plain.effective.secret.is_none());
}

#[test]
fn secrets_and_named_files_change_the_hash_and_make_it_slow() {
    let sticky =
        with_routes("{pool: app}").replace("{backends", "{sticky: {secret_file: f}, backends");
    let users = with_routes("{pool: app, basic_auth: {file: f}}");
    let page = with_routes("{respond: {file: f}}");
    let body = |text| with_routes(&format!("{{respond: {{body: {text}}}}}"));
    for pair in [
        [(&sticky, "a"), (&sticky, "b")],
        [(&users, "a:{SHA}a"), (&users, "a:{SHA}b")],
        [(&page, "a"), (&page, "b")],
        [(&body("a"), ""), (&body("b"), "")],
    ] {
        let [first, second] = pair.map(|(main, file)| load(main, &[("f", file)]).unwrap());
        assert_eq!(shown(&first), shown(&second));
        assert_ne!(first.effective.hash(), second.effective.hash(), "{pair:?}");
        assert!(first.effective.secret.is_some());
    }
}

#[test]
fn a_refusal_keeps_its_place_and_kind_but_no_value() {
    let pool = |keys: &str| {
        with_routes("{pool: app}").replace("{backends", &format!("{{{keys}, backends"))
    };
    for (text, expected) in [
        (
            pool("algoritm: swrr"),
            "line 2: pools.app: unknown key `algoritm`; did you mean `algorithm`?",
        ),
        (pool("bogus_key: s3cret"), "line 2: pools.app: unknown key `bogus_key`"),
        (pool("s3cret: 1"), "line 2: pools.app: unknown key `...`"),
        (pool("algorithm: s3cret"), "pools.app.algorithm: unknown value `...`; expected one of"),
        (pool("slow_start: 424242"), "pools.app.slow_start: expected a time with its unit"),
        (pool("slow_start: a`s3cret`b"), "pools.app.slow_start: expected a time with its unit"),
        (
            with_routes("{pool: app}") + "\nserver: {ticket_secret_file: s3cret}",
            "ticket_secret_file: cannot be read",
        ),
        (pool("sticky: {secret_file: s3cret}"), "pools.app.sticky.secret_file: cannot be read"),
        (pool("tls: {cert: s3cret, key: s3cret}"), "pools.app.tls.cert: cannot be read"),
        (pool("health_check: {path: s3cret}"), "expected a path that starts with /"),
        (with_routes("{pool: nope}"), "routes[0].pool: unknown pool `nope`"),
        (
            with_routes("{pool: app, request_headers: {set: {A: b,s3cret}}}"),
            "request_headers.set: ",
        ),
        (
            with_routes("{pool: app, headers: {A: {regex: '(s3cret'}}}"),
            "headers.*.regex: not a valid regex",
        ),
        (with_routes("{respond: {body: {template: '{s3cret}'}}}"), "unknown variable `...`"),
        (with_routes("{respond: {body: \"s3cret}}"), "not valid YAML"),
    ] {
        let refusal = Config::parse(text.as_bytes(), Path::new("")).unwrap_err().without_secrets();
        assert!(refusal.contains(expected), "{refusal}");
        assert!(!refusal.contains("s3cret") && !refusal.contains("424242"), "{refusal}");
    }
}

#[test]
fn the_changes_of_a_reload_are_named_without_their_values() {
    let old = "listeners: [{address: 127.0.0.1:80}]
routes: [{name: shop, split: {a: 95, b: 5}}, {path: /x, pool: a, headers: {K: v}, request_headers: {set: {K: old}}}]
pools: {a: {backends: [127.0.0.1:1]}, b: {backends: [127.0.0.1:2]}}";
    let many: String = (0..5).map(|n| format!("{{path: /{n}, pool: a}}, ")).collect();
    for (from, to, expected) in [
        ("b: 5", "b: '5'", "the configuration is the same"),
        ("a: 95, b: 5", "a: 50, b: 50", "route shop: from a=95 b=5 to a=50 b=50"),
        ("K: old", "K: s3cret", "routes changed: */x by header k"),
        ("routes: [", &format!("routes: [{many}"), "routes added: */0, */1, */2 and 2 more"),
        ("1:2]}", "1:3]}, c: {backends: [127.0.0.1:4]}", "pools added: c; pools changed: b"),
        (
            ":80}]",
            ":81}]\naccess_log: {}",
            "listeners added: 127.0.0.1:81; listeners removed: 127.0.0.1:80; settings changed: access_log",
        ),
    ] {
        let new = load(&old.replace(from, to), &[]).unwrap();
        assert_eq!(new.changes_since(&load(old, &[]).unwrap()), expected);
    }
}

#[test]
fn a_change_after_a_list_of_hosts_is_laid_to_its_own_route() {
    let old =
        with_routes("{host: [a, b], pool: app}, {path: /x, respond: {status: 200}}, {pool: app}");
    let new = load(&old.replace("200", "204"), &[]).unwrap();
    assert_eq!(new.changes_since(&load(&old, &[]).unwrap()), "routes changed: */x");
}

#[test]
fn a_machines_own_admin_address_is_shown_but_not_hashed() {
    let [one, other] = ["10.0.0.1", "10.0.0.2"].map(|ip| {
        let routes = "listeners: [{address: 127.0.0.1:80}]\nroutes: [{respond: {status: 200}}]";
        crate::tests::parse(&format!("admin: {{address: '{ip}:9901'}}\n{routes}"))
            .unwrap()
            .effective
    });
    assert_eq!(one.hash(), other.hash());
    assert!(other.without_secrets().get().contains("10.0.0.2:9901"));
}

#[test]
fn certificates_count_in_the_hash_by_their_content_and_not_by_their_directory() {
    let new_pair = || {
        let pair = rcgen::generate_simple_self_signed(["a.test".into()]).unwrap();
        (pair.cert.pem(), pair.signing_key.serialize_pem())
    };
    let (first, second) = (new_pair(), new_pair());
    let listener = |keys: &str| {
        let tls = format!("tls: {{certificates: [{{cert: own.pem, key: own.key}}], {keys}}}");
        with_routes("{pool: app}").replace(":80}", &format!(":80, {tls}}}"))
    };
    let pool = |keys: &str| {
        with_routes("{pool: app}")
            .replace("{backends", &format!("{{tls: {{sni: a.test, {keys}}}, backends"))
    };
    let beside_routes = |block: &str| format!("{}{block}\n", with_routes("{pool: app}"));
    for main in [
        listener("client_ca: f.pem"),
        pool("ca: f.pem"),
        pool("cert: f.pem, key: f.key"),
        beside_routes("server: {store: {url: a.test, tls: {ca: f.pem}}}"),
        beside_routes("server: {store: {url: a.test, tls: {cert: f.pem, key: f.key}}}"),
        beside_routes("acme: {agree_to_terms: true, ca: f.pem}"),
    ] {
        // Each load has a directory of its own.
        let hash = |(cert, key): &(String, String)| {
            let files =
                [("f.pem", cert), ("f.key", key), ("own.pem", &first.0), ("own.key", &first.1)];
            load(&main, &files.map(|(name, text)| (name, &**text))).unwrap().effective.hash()
        };
        assert_eq!(hash(&first), hash(&first), "{main}");
        assert_ne!(hash(&first), hash(&second), "{main}");
    }
}
