//! `jwt`: which tokens pass, and what the backend and the client are told. `jwt_keys` follows the keys.

use aws_lc_rs::hmac;
use serde_json::{Value, json};

use crate::cli::commands::run;
use crate::harness::*;

const JWT: &str = "jwks: keys.json, issuer: sso, audience: shop";

/// The claims of a token that passes, with `changes`. A null removes its claim.
pub fn claims(changes: Value) -> Value {
    let mut claims =
        json!({"iss": "sso", "aud": "shop", "sub": "ann", "exp": in_seconds(600.0) as u64});
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    claims
}

pub async fn ask_with(gateway: &Gateway, request: &str, token: &str) -> Answer {
    gateway.ask(&format!("{request}|Authorization: Bearer {token}")).await
}

async fn start(keys: String, routes: &str, app: &Backend) -> Gateway {
    let site = Site::new();
    site.write("keys.json", keys);
    site.start(&format!("routes: [{routes}]\npools: {{app: {{backends: [{app}]}}}}")).await
}

/// `why` is a part of the description that the client gets.
#[track_caller]
fn assert_refused(answer: &Answer, why: &str) {
    let challenge = answer.header("www-authenticate");
    assert_eq!(answer.status, 401, "{why}");
    assert_contains(&challenge, r#"Bearer realm="Restricted", error="invalid_token", error_desc"#);
    assert_contains(&challenge, why);
}

#[tokio::test]
async fn every_kind_of_key_verifies_among_keys_that_cannot_be_used() {
    let [app] = backends().await;
    let keys = ["RS256", "RS512", "PS256", "ES256", "ES384", "EdDSA", "Ed25519"]
        .map(|algorithm| SigningKey::new(algorithm, algorithm));
    let mut for_encryption = SigningKey::new("enc", "ES256");
    for_encryption.jwk["use"] = "enc".into();
    let mut listed = vec![
        json!({"kty": "AKP", "alg": "ML-DSA-44", "pub": "AA"}),
        json!({"kty": "EC", "crv": "P-521", "x": "AQ", "y": "AQ"}),
        json!({"kty": "RSA", "kid": "RS256", "n": "AQAB", "e": "AQAB"}),
        json!({"kty": "RSA", "n": 5}),
        json!("no key"),
        for_encryption.jwk.clone(),
    ];
    listed.extend(keys.iter().map(|key| key.jwk.clone()));
    let set = format!("\u{feff}{}", json!({"keys": listed}));
    let gateway = start(set, &format!("{{pool: app, jwt: {{{JWT}}}}}"), &app).await;
    let claims = claims(json!({}));
    for key in &keys {
        let without_id = key.sign_with_header(&json!({"alg": key.jwk["alg"], "x": 1}), &claims);
        for token in [key.sign(&claims), without_id] {
            assert_eq!(ask_with(&gateway, "GET /", &token).await.status, 200, "{}", key.jwk);
        }
    }
    assert_eq!(gateway.metric("jwks_keys").await, Some(7.0));
    assert_refused(&ask_with(&gateway, "GET /", &for_encryption.sign(&claims)).await, "known key");
}

#[tokio::test]
async fn a_forged_or_unfit_token_never_passes() {
    let [app] = backends().await;
    let (key, rsa) = (SigningKey::new("a", "ES256"), SigningKey::new("rsa", "RS256"));
    let secret = json!({"kty": "oct", "kid": "secret", "k": base64url("secret")});
    let set = json!({"keys": [key.jwk, rsa.jwk, secret]}).to_string();
    let gateway = start(set, &format!("{{pool: app, jwt: {{{JWT}}}}}"), &app).await;
    let (good, stranger) = (claims(json!({})), SigningKey::new("a", "ES256"));
    let unsigned = |alg: &str| signing_input(&json!({"alg": alg, "kid": "a"}), &good) + ".";
    let with_hmac = |id: &str, secret: &str| {
        let input = signing_input(&json!({"alg": "HS256", "kid": id}), &good);
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        format!("{input}.{}", base64url(hmac::sign(&key, input.as_bytes())))
    };
    let changed = |changes| key.sign(&claims(changes));
    let genuine = key.sign(&good);
    assert_eq!(ask_with(&gateway, "GET /genuine", &genuine).await.status, 200);
    let altered =
        signing_input(&json!({"alg": "ES256", "kid": "a"}), &claims(json!({"sub": "root"})));
    let cases = [
        (unsigned("none"), "algorithm"),
        (unsigned("None"), "algorithm"),
        (unsigned("ES256"), "signature"),
        (with_hmac("rsa", &rsa.jwk.to_string()), "algorithm"),
        (with_hmac("secret", "secret"), "algorithm"),
        (SigningKey::new("rsa", "PS256").sign(&good), "signature"),
        (key.sign_with_header(&json!({"alg": "ES384", "kid": "a"}), &good), "signature"),
        (key.sign_with_header(&json!({"alg": "ES256", "kid": "rsa"}), &good), "signature"),
        (key.sign_with_header(&json!({"alg": "ES256", "crit": ["x"], "x": 1}), &good), "extension"),
        (stranger.sign(&good), "signature"),
        (
            stranger.sign_with_header(&json!({"alg": "ES256", "jwk": stranger.jwk}), &good),
            "known key",
        ),
        (format!("{altered}.{}", genuine.rsplit('.').next().unwrap()), "signature"),
        (changed(json!({"exp": null})), "no expiry"),
        (changed(json!({"exp": in_seconds(-5.0)})), "expired"),
        (changed(json!({"exp": "9999999999"})), "not a signed JWT"),
        (changed(json!({"nbf": in_seconds(300.0)})), "not valid yet"),
        (changed(json!({"nbf": "9999999999"})), "not a signed JWT"),
        (changed(json!({"iss": "SSO"})), "issuer"),
        (changed(json!({"iss": null})), "issuer"),
        (changed(json!({"aud": ["blog", "wiki"]})), "audience"),
        (changed(json!({"aud": null})), "audience"),
        (format!("{genuine}.a.b"), "not a signed JWT"),
        ("é".into(), "not a signed JWT"),
        (String::new(), "not a signed JWT"),
    ];
    for (token, why) in &cases {
        assert_refused(&ask_with(&gateway, "GET /", token).await, why);
    }
    for request in ["GET /", "GET /|Authorization: Basic YW5uOg=="] {
        let answer = gateway.ask(request).await;
        assert_eq!(answer.status, 401);
        assert_eq!(answer.header("www-authenticate"), r#"Bearer realm="Restricted""#);
    }
    for request in ["GET /|Authorization: Bearer other", "GET /?access_token=other"] {
        let answer = ask_with(&gateway, request, &genuine).await;
        assert_eq!(answer.status, 400);
        assert_contains(&answer.header("www-authenticate"), r#"error="invalid_request""#);
    }
    assert!(app.got("/").is_empty());
    gateway.until_metric(r#"refusals_total{cause="jwt"}"#, cases.len() as f64 + 4.0).await;
}

#[tokio::test]
async fn a_remembered_token_is_held_to_each_route_and_to_its_expiry() {
    let ([app], key, site) = (backends().await, SigningKey::new("a", "EdDSA"), Site::new());
    site.write("keys.json", key_set(&[&key]));
    let gateway = site
        .start(&format!(
            "server: {{threads: 1}}
routes:
  - {{path: /shop, pool: app, jwt: {{{JWT}, leeway: 0s}}}}
  - {{path: /lenient, pool: app, jwt: {{jwks: keys.json, issuer: [old, sso], audience: [7, wiki], leeway: 1h}}}}
  - {{path: /blog, pool: app, jwt: {{jwks: keys.json, issuer: sso, audience: blog}}}}
  - {{path: /partner, pool: app, jwt: {{jwks: keys.json, issuer: partner, audience: shop}}}}
  - {{path: /nameless, pool: app, jwt: {{jwks: keys.json}}}}
pools: {{app: {{backends: [{app}]}}}}"
        ))
        .await;
    let token = key.sign(&claims(json!({"aud": ["shop", "wiki"], "exp": in_seconds(2.5)})));
    assert_eq!(gateway.ask(&format!("GET /shop|authorization: bearer  {token}")).await.status, 200);
    for (path, why) in [("/blog", "audience"), ("/partner", "issuer"), ("/nameless", "audience")] {
        assert_refused(&ask_with(&gateway, &format!("GET {path}"), &token).await, why);
    }
    let for_anybody = key.sign(&claims(json!({"aud": null})));
    assert_eq!(ask_with(&gateway, "GET /nameless", &for_anybody).await.status, 200);
    eventually("the token expires", async || {
        ask_with(&gateway, "GET /shop", &token).await.header("www-authenticate").contains("expired")
    })
    .await;
    assert_eq!(ask_with(&gateway, "GET /lenient", &token).await.status, 200);
}

#[tokio::test]
async fn claims_are_identity_headers_on_every_route_to_the_pool() {
    let ([app], key) = (backends().await, SigningKey::new("a", "ES256"));
    let routes = format!(
        "{{path: /api, pool: app, jwt: {{{JWT}, copy_claims: {{sub: X-User, realm.roles: X-Roles, tenantId: X-Tenant}}}}}},
  {{path: /me, jwt: {{{JWT}}}, respond: {{content_type: text/html, body: {{template: '{{claim:fullName}}'}}}}}},
  {{pool: app}}"
    );
    let gateway = start(key_set(&[&key]), &routes, &app).await;
    let token = key.sign(&claims(
        json!({"sub": "ann\r\nX-Tenant: 1", "realm": {"roles": ["a", "b"]}, "fullName": "<b>"}),
    ));
    let proven = [Some("ann%0D%0AX-Tenant: 1"), Some("a,b"), None];
    for (path, expected) in [("/api", proven), ("/API", proven), ("/open", [None; 3])] {
        let request = format!("GET {path}|X-User: root|X_Roles: root|X-Tenant: root");
        assert_eq!(ask_with(&gateway, &request, &token).await.status, 200);
        let got = &app.got(path)[0];
        assert_eq!(["x-user", "x-roles", "x-tenant"].map(|name| got.header(name)), expected);
        assert!(!got.head.contains("root"), "{}", got.head);
    }
    for (path, status) in [("/API", 401), ("/api;x", 401), ("/open", 200)] {
        assert_eq!(gateway.get(path).await.0, status, "{path}");
    }
    assert_eq!(ask_with(&gateway, "GET /me", &token).await.body, "&#60;b&#62;");
}

/// The exit code and the output of a subcommand, for a file with these routes.
async fn run_on(routes: &str, command: &[&str]) -> (Option<i32>, String) {
    let site = Site::new();
    site.write("keys.json", key_set(&[&SigningKey::new("a", "ES256")]))
        .write("secret.json", r#"{"keys": [{"kty": "oct", "k": "AQ"}]}"#)
        .write("openid.json", r#"{"jwks_uri": "https://sso.test/keys"}"#)
        .write("htpasswd", "")
        .configure(&format!("routes: [{routes}]\npools: {{app: {{backends: ['a:1']}}}}"));
    run(&[command, &["-c", site.path("evenkeel.yaml").to_str().unwrap()]].concat()).await
}

#[tokio::test]
async fn check_names_each_mistake() {
    for (route, code, expected) in [
        ("jwt: {jwks: 'http://sso.test/keys'}", 1, "jwt.jwks: is plain HTTP"),
        ("jwt: {jwks: missing.json}", 1, "missing.json: cannot be read"),
        ("jwt: {jwks: secret.json}", 1, "has no usable key; the first is a shared secret"),
        ("jwt: {jwks: openid.json}", 1, "use its `jwks_uri`"),
        ("jwt: {jwks: keys.json, copy_claims: {sub: Host}}", 1, "cannot be copied to Host"),
        (
            "jwt: {jwks: keys.json, copy_claims: {a: X-A, b: x-a}}",
            1,
            "copy_claims.b: names a header",
        ),
        ("jwt: {jwks: keys.json}, basic_auth: {file: htpasswd}", 1, "cannot go with `basic_auth`"),
        ("jwt: {jwks: keys.json}, when: {'{claim:a}': b}", 1, "is judged before"),
        ("rewrite: '/{claim:sub}'", 1, "`claim:NAME` needs the route's `jwt`"),
        ("jwt: {jwks: keys.json, issuer: sso}", 0, "jwt.audience: is missing"),
        ("jwt: {jwks: keys.json, audience: shop}", 0, "jwt.issuer: is missing"),
        ("host: a.test, path: /api, jwt: {jwks: keys.json}}, {pool: app", 0, "by another host"),
    ] {
        let (found, output) = run_on(&format!("{{pool: app, {route}}}"), &["check"]).await;
        assert_contains(&output, expected);
        assert_eq!(found, Some(code), "{output}");
    }
    let meant = "jwks: 'http://sso.test/keys', insecure_http: true, issuer: sso, audience: []";
    let (code, output) = run_on(&format!("{{pool: app, jwt: {{{meant}}}}}"), &["check"]).await;
    assert!(code == Some(0) && !output.contains("warning"), "{output}");
}

#[tokio::test]
async fn explain_names_the_guard_and_its_claims() {
    let jwt = "jwks: 'https://sso.test/keys?k=hidden', issuer: sso, audience: [a, b], copy_claims: {sub: X-User}";
    let routes = format!("{{path: /api, pool: app, jwt: {{{jwt}}}}}, {{pool: app}}");
    let (_, output) = run_on(&routes, &["explain", "/API"]).await;
    assert_contains(&output, "guarded by routes[0] too");
    assert_contains(&output, "with a key from https://sso.test, issued by sso, for a or b\n");
    assert_contains(&output, "X-User: (claim:sub)");
}
