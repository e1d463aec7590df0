//! What `evenkeel check` says of TCP listeners.

use super::*;

/// All that `evenkeel check` prints for `config`.
fn check(config: &str) -> String {
    let site = Site::new();
    site.write("evenkeel.yaml", config);
    let output = evenkeel().args(["check", "-c"]).arg(site.path("evenkeel.yaml")).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn keys_that_cannot_work_are_refused() {
    for (keys, error) in [
        ("tcp: {pool: ap}", "did you mean `app`?"),
        ("tls: {passthrough: {a.test: 127.0.0.1:443}}", "addresses go in that pool's `backends`"),
        ("tcp: {pool: app}, h2c: true", "h2c: is only for a listener that serves HTTP"),
        ("allow: [10.0.0.0/8]", "allow: is only for a listener that serves no HTTP"),
        ("tls: {passthrough: {a.test: app}, client_ca: ca.pem}", "client_ca: cannot hold for"),
        ("tls: {passthrough: {A.test: app}, acme: [a.test]}", "is in `acme` too"),
        ("tls: {passthrough: {10.0.0.1: app}}", "sends no IP address as its server name"),
        ("name: web", "needs at least one route"),
    ] {
        assert_contains(&check(&with_listener(keys, "backends: [127.0.0.1:1]")), error);
    }
    let config = with_listener("name: db, tcp: {pool: app}", "backends: [127.0.0.1:1]");
    assert_contains(&check(&(config + "routes: [{listeners: [db], pool: app}]")), "serves no HTTP");
}

#[test]
fn settings_for_http_get_a_warning_unless_a_route_uses_the_pool() {
    let pool = "backends: [127.0.0.1:1], sticky: {}, timeouts: {read: 5m}, proxy_protocol: V2";
    let config = with_listener("tcp: {pool: app}", pool);
    let printed = check(&config);
    assert_contains(&printed, "listener 127.0.0.1:0 for TCP -> app");
    assert_contains(&printed, "pools.app.sticky: has no effect on TCP connections");
    assert_contains(&printed, "pools.app.timeouts.read: has no effect on TCP connections");
    let config = config.replace("listeners: [", "listeners: [{address: 127.0.0.1:0}, ");
    let printed = check(&(config + "routes: [{pool: app}]"));
    assert!(printed.contains("is valid") && !printed.contains("warning"), "{printed}");
}
