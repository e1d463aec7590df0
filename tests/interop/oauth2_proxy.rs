//! The recipe for single sign-on, with a real oauth2-proxy in front of a small OpenID provider.

use std::collections::BTreeMap;
use std::process::Command;

use reqwest::Url;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::harness::*;
use crate::routing::recipes::recipe;

/// Makes `provider` an OpenID provider that signs everybody in as ann, without asking.
fn serve_openid(provider: &Backend) {
    let (issuer, key) = (format!("http://{provider}"), SigningKey::new("1", "RS256"));
    let mut nonce = None;
    let as_json =
        |body: Value| Reply::ok().header("Content-Type", "application/json").body(body.to_string());
    provider.behave(move |request| {
        let url = Url::parse(&format!("{issuer}{}", request.path)).unwrap();
        let query: BTreeMap<_, _> = url.query_pairs().into_owned().collect();
        match url.path() {
            "/.well-known/openid-configuration" => as_json(json!({
                "issuer": issuer,
                "authorization_endpoint": format!("{issuer}/authorize"),
                "token_endpoint": format!("{issuer}/token"),
                "jwks_uri": format!("{issuer}/keys"),
            })),
            "/keys" => as_json(json!({"keys": [key.jwk]})),
            "/authorize" => {
                nonce = query.get("nonce").cloned();
                let answer = [("code", "1"), ("state", &query["state"])];
                let back = Url::parse_with_params(&query["redirect_uri"], answer).unwrap();
                Reply::status(302).header("Location", back.as_str())
            }
            "/token" => {
                let id_token = key.sign(&json!({
                    "iss": issuer, "aud": "shop", "exp": in_seconds(600.0) as u64, "nonce": nonce,
                    "sub": "ann", "email": "ann@example.com", "email_verified": true,
                }));
                as_json(json!({
                    "access_token": "a", "token_type": "Bearer", "expires_in": 600, "id_token": id_token,
                }))
            }
            _ => Reply::status(404),
        }
    });
}

/// Follows redirects from `url` as a browser does, keeping cookies. Gives the last response.
async fn browse(mut url: Url, cookies: &mut BTreeMap<String, String>) -> reqwest::Response {
    let client = client().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    for _ in 0..6 {
        let pairs: Vec<_> = cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let request = client.get(url.clone()).header("Cookie", pairs.join("; "));
        let response = request.header("X-Auth-Request-User", "root").send().await.unwrap();
        for line in response.headers().get_all("set-cookie") {
            let pair = line.to_str().unwrap().split(';').next().unwrap();
            let (name, value) = pair.split_once('=').unwrap();
            cookies.insert(name.into(), value.into());
        }
        let Some(location) = response.headers().get("location") else { return response };
        url = url.join(location.to_str().unwrap()).unwrap();
    }
    panic!("too many redirects, the last to {url}");
}

#[tokio::test]
#[ignore = "needs oauth2-proxy"]
async fn the_recipe_signs_a_user_in_and_back_to_the_page() {
    let ([provider], mut pools) = (backends().await, backends().await);
    serve_openid(&provider);
    // oauth2-proxy takes the second backend's address.
    pools[1].stop().await;
    let [app, sso] = &pools;
    let _oauth2_proxy = Process::spawn(
        Command::new("oauth2-proxy")
            .args(["--reverse-proxy", "--set-xauthrequest", "--provider=oidc", "--email-domain=*"])
            .args([
                "--client-id=shop",
                "--client-secret=secret",
                "--insecure-oidc-skip-nonce=false",
            ])
            .args(["--cookie-secure=false", "--cookie-secret=0123456789abcdef0123456789abcdef"])
            .arg(format!("--oidc-issuer-url=http://{provider}"))
            .arg(format!("--http-address={sso}")),
    );
    eventually("oauth2-proxy listens", async || TcpStream::connect(sso.address).await.is_ok())
        .await;
    let config = recipe("Single sign-on", &pools);
    let gateway = Gateway::start(&config).await;

    let page = Url::parse(&format!("http://{}/cart?a=1&b=2", gateway.address)).unwrap();
    let mut cookies = BTreeMap::new();
    for _ in 0..2 {
        let response = browse(page.clone(), &mut cookies).await;
        assert_eq!((response.status().as_u16(), response.url()), (200, &page));
    }
    assert_eq!(provider.got("/token").len(), 1);
    let got = app.got("/cart?a=1&b=2").pop().unwrap();
    let told = ["x-auth-request-user", "x-auth-request-email"].map(|name| got.header(name));
    assert_eq!(told, [Some("ann"), Some("ann@example.com")]);
    assert!(!got.head.contains(": root"), "{}", got.head);

    let forged = "GET /|Cookie: _oauth2_proxy=forged";
    gateway.assert_answers(&[(forged, "302 /oauth2/start?rd=%2F")]).await;
    gateway.reload(&config.replace("sign_in:", "# sign_in:")).await;
    gateway.assert_answers(&[(forged, "401 Unauthorized")]).await;
}
