use serde_json::json;

use super::*;
use crate::ProbeKind;

fn base(text: &str) -> BaseConfig {
    BaseConfig::read(text.as_bytes(), Path::new(""), None).unwrap()
}

/// Assembles the `listeners`, `routes` and `pools` of `file`.
fn assemble(base: &BaseConfig, file: &Json, files: &HeldFiles) -> Result<Config, ConfigError> {
    let items = |key: &str| file[key].as_array().into_iter().flatten();
    let pools = file["pools"].as_object().into_iter().flatten();
    base.assemble(
        items("listeners").map(|own| base.listener(own, files)).collect::<Result<_, _>>()?,
        items("routes").map(|own| base.route(own)).collect::<Result<_, _>>()?,
        pools
            .map(|(name, own)| Ok((name.clone(), base.pool(name, own, files)?)))
            .collect::<Result<_, ConfigError>>()?,
    )
}

fn new_site() -> HeldFiles {
    let site = rcgen::generate_simple_self_signed(["site.test".into()]).unwrap();
    let (cert, key) = (site.cert.pem(), site.signing_key.serialize_pem());
    [("cert".into(), cert.into()), ("key".into(), key.into())].into()
}

#[test]
fn parts_come_to_what_a_file_with_the_same_settings_does() {
    let file = json!({
        "server": {"zone": "east"},
        "listeners": [
            {"address": "127.0.0.1:0", "name": "web"},
            {"address": "127.0.0.1:0", "tcp": {"pool": "db"}},
        ],
        "routes": [
            {"host": ["a.test", "b.test"], "listeners": ["web"], "Pool": "app"},
            {"pool": "app", "request_headers": {"set": {"X-Key": "s3cret"}}},
        ],
        "pools": {
            "app": {"backends": ["127.0.0.1:1"], "prefer_zone": {}, "health_check": {}},
            "db": {"backends": ["127.0.0.1:2"], "health_check": {}},
        },
    });
    let parsed = Config::parse(file.to_string().as_bytes(), Path::new("")).unwrap();
    let assembled = assemble(&base("server: {zone: east}"), &file, &HeldFiles::new()).unwrap();
    let shown = assembled.effective.without_secrets().get();
    assert_eq!(shown, parsed.effective.without_secrets().get());
    assert!(shown.contains("b.test") && !shown.contains("s3cret"), "{shown}");
    assert_eq!(assembled.effective.hash(), parsed.effective.hash());
    assert_eq!(assembled.pools, parsed.pools);
    assert_eq!(assembled.pools["db"].health_check.as_ref().unwrap().kind, ProbeKind::Tcp);
    assert_eq!(assembled.routes.len(), 3);
    assert_ne!(assembled.listeners[0].id(), assembled.listeners[1].id());
}

#[test]
fn configurations_share_their_parts_and_may_have_none() {
    let base = BaseConfig::load(None, None).unwrap();
    let route = |name| base.route(&json!({"name": name, "host": name, "pool": "app"})).unwrap();
    let pool = base.pool("app", &json!({"backends": ["127.0.0.1:1"]}), &HeldFiles::new()).unwrap();
    let with =
        |routes| base.assemble(vec![], routes, [("app".into(), pool.clone())].into()).unwrap();
    let kept = route("a");
    let (old, new) = (with(vec![kept.clone()]), with(vec![route("b"), kept]));
    assert!(Arc::ptr_eq(&old.routes[0], &new.routes[1]));
    assert!(Arc::ptr_eq(&old.pools["app"], &new.pools["app"]));
    assert_eq!(new.changes_since(&old), "routes added: b");
    let empty = base.assemble(vec![], vec![], [].into()).unwrap();
    assert_eq!(empty.changes_since(&old), "routes removed: a; pools removed: app");
}

#[test]
fn a_base_refuses_what_is_supplied() {
    for (key, _) in REFUSED {
        let text = format!("server: {{}}\n{}:", key.to_uppercase());
        let error = BaseConfig::read(text.as_bytes(), Path::new(""), None).err().unwrap();
        let expected = format!("line 2: {key}: cannot be in this file, since");
        assert!(error.to_string().starts_with(&expected), "{error}");
    }
}

#[test]
fn a_mistake_in_a_part_or_between_parts_is_named() {
    let base = base("admin: {address: '127.0.0.1:9901'}");
    let answer = json!({"name": "first", "host": ["a", "b"], "respond": {}});
    let listener = json!({"address": "0.0.0.0:80"});
    let acme = json!({"address": "0.0.0.0:443", "tls": {"acme": ["a.test"]}});
    for (file, expected) in [
        (json!({"routes": [{"pol": "a"}]}), "unknown key `pol`; did you mean `pool`?"),
        (json!({"routes": [answer, {"pool": "a"}]}), "routes[1].pool: unknown pool `a`"),
        (json!({"routes": [{"respond": {}, "listeners": ["a"]}]}), "unknown listener `a`"),
        (
            json!({"routes": [answer, {"host": "b", "respond": {}}]}),
            "routes[1]: b/ is already matched by routes[first]",
        ),
        (json!({"pools": {"a": {}}}), "needs `backends` or `discovery`"),
        (json!({"listeners": [{"address": "0.0.0.0:9901"}]}), "taken by `admin.address`"),
        (json!({"listeners": [listener, listener]}), "listeners[1].address: 0.0.0.0:80 is already"),
        (json!({"listeners": [acme]}), "tls.acme: needs a configuration file"),
    ] {
        let error = assemble(&base, &file, &HeldFiles::new()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn no_key_of_a_part_reaches_a_file_on_disk() {
    let (site, directory) = (new_site(), tempfile::tempdir().unwrap());
    let path = directory.path().join("site.pem");
    std::fs::write(&path, [&site["cert"][..], &site["key"]].concat()).unwrap();
    let listener = |tls: Json| json!({"listeners": [{"address": "127.0.0.1:0", "tls": tls}]});
    let route = |key: &str, value: Json| json!({"routes": [{"respond": {}, key: value}]});
    let pool =
        |key: &str, value: Json| json!({"pools": {"a": {"backends": ["127.0.0.1:1"], key: value}}});
    let source = |source: Json| pool("discovery", json!([source]));
    let (held, url) = (json!([{"cert": "cert", "key": "key"}]), "http://127.0.0.1:1");
    for file in [
        listener(json!({"certificates": [{"cert": path, "key": "key"}]})),
        listener(json!({"certificates": [{"cert": "cert", "key": path}]})),
        listener(json!({"certificates": held, "client_ca": path})),
        listener(json!({"certificates": held, "client_ca": "cert", "crl": path})),
        json!({"routes": [{"respond": {"file": path}}]}),
        route("error_pages", json!({"404": {"file": path}})),
        route("files", json!({"root": directory.path()})),
        route("basic_auth", json!({"file": path})),
        route("jwt", json!({"jwks": path})),
        pool("backends", json!([format!("unix:{}", path.display())])),
        pool("tls", json!({"ca": path})),
        pool("tls", json!({"cert": path, "key": "key"})),
        pool("tls", json!({"cert": "cert", "key": path})),
        pool("sticky", json!({"secret_file": path})),
        pool("overrides", json!({"type": "file", "path": path})),
        pool("ralb", json!({"prometheus": {"url": url, "token_file": path}})),
        source(json!({"type": "file", "path": "cert"})),
        source(json!({"type": "http", "url": url, "token_file": path})),
        source(json!({"type": "consul", "address": url, "service": "a", "token_file": path})),
        source(json!({"type": "kubernetes", "service": "a", "kubeconfig": path})),
    ] {
        let error = assemble(&base(""), &file, &site).unwrap_err().to_string();
        let reasons = ["no such file is given", "cannot name a path on the gateway's disk"];
        assert!(reasons.iter().any(|reason| error.contains(reason)), "{file}: {error}");
    }
}

#[test]
fn held_files_count_in_the_hash_and_are_never_quoted() {
    let pair = json!({"cert": "cert", "key": "key"});
    let pool = |key: &str, value: &Json| json!({"pools": {"a": {"backends": ["a:1"], key: value}}});
    let with_secret = |secret: &str| {
        let mut files = new_site();
        files.insert("secret".into(), secret.into());
        files
    };
    let (one, other) = (with_secret("one"), with_secret("other"));
    let broken = one.keys().map(|name| (name.clone(), "s3cret s3cret".into())).collect();
    for file in [
        json!({"listeners": [{"address": "127.0.0.1:0", "tls": {"certificates": [pair]}}]}),
        pool("tls", &pair),
        pool("tls", &json!({"ca": "cert"})),
        pool("sticky", &json!({"secret_file": "secret"})),
    ] {
        let hash = |files| assemble(&base(""), &file, files).unwrap().effective.hash();
        assert_eq!(hash(&one), hash(&one));
        assert_ne!(hash(&one), hash(&other), "{file}");
        let error = assemble(&base(""), &file, &broken).unwrap_err().to_string();
        assert!(!error.contains("s3cret"), "{error}");
    }
}
