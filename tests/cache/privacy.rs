//! Nothing private is shared, and nothing that one client sends changes what another gets.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const HTPASSWD: &str =
    "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\nbob:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ=\n";
const ANN: &str = "|Authorization: Basic YW5uOnNlY3JldA==";
const BOB: &str = "|Authorization: Basic Ym9iOnNlY3JldA==";

/// The fields that the backend of the property test puts into its bodies, besides the credentials.
const REFLECTED: [&str; 6] = [
    "host",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-original-url",
    "x-tenant",
    "accept-language",
];

/// The route, the kind of response, and the fields of one request.
#[derive(Clone, Debug)]
struct Visit {
    route: &'static str,
    kind: &'static str,
    credentials: &'static str,
    fields: Vec<&'static str>,
}

fn visits() -> impl Strategy<Value = Vec<Visit>> {
    let routes = select(&["open", "basic", "auth", "tenant"][..]);
    let kinds = select(
        &["silent", "fresh", "public", "private", "no-store", "cookie", "stale", "confirmed"][..],
    );
    let credentials = select(&["", "", ANN, BOB, "|Cookie: user=ann", "|Cookie: user=bob"][..]);
    let fields = select(
        &[
            "|Host: b.test",
            "|X-Forwarded-Host: evil.test",
            "|X-Forwarded-Proto: https",
            "|X-Original-URL: /evil",
            "|X-Org: one",
            "|X-Org: two",
            "|Accept-Language: de",
            "|Accept-Language: de|Connection: Accept-Language",
        ][..],
    );
    // Most series stay on one URL, so that their requests meet in the cache.
    (routes.clone(), kinds).prop_flat_map(move |(usual, kind)| {
        let route = prop_oneof![3 => Just(usual), 1 => routes.clone()];
        let visit = (route, credentials.clone(), prop::collection::vec(fields.clone(), 0..=1));
        let visit = visit.prop_map(move |(route, credentials, fields)| Visit {
            route,
            kind,
            credentials,
            fields,
        });
        prop::collection::vec(visit, 12)
    })
}

/// Gives each request a response that tells all that the backend saw. Only where the response says that it is for
/// everyone does it leave the user out.
fn reflect(backend: &Backend) {
    backend.behave(|request| {
        let seen = |name: &str| request.header(name).unwrap_or("-");
        let kind = request.path.rsplit('/').next().unwrap();
        let user = match kind {
            "public" => String::new(),
            "fresh" | "stale" | "confirmed" => {
                format!("{} {}", seen("authorization"), seen("x-user"))
            }
            _ => format!("{} {} {}", seen("authorization"), seen("x-user"), seen("cookie")),
        };
        let reply = match kind {
            "silent" => Reply::ok(),
            "fresh" => with_control("max-age=60"),
            "public" => with_control("public, max-age=60"),
            "cookie" => with_control("public, max-age=60").header("Set-Cookie", seen("cookie")),
            "stale" => expired(", stale-while-revalidate=60"),
            "confirmed" if request.header("if-none-match").is_some() => {
                return Reply::status(304).body("");
            }
            "confirmed" => with_control("no-cache").header("ETag", "\"v1\""),
            directive => with_control(&format!("max-age=60, {directive}")),
        };
        let body = format!("{} {} {user}", request.path, REFLECTED.map(seen).join(" "));
        reply.header("Vary", "Accept-Language").body(body)
    });
}

/// The reference is a gateway without a cache, in front of the same backend.
#[tokio::test]
async fn every_client_gets_what_it_would_get_without_the_cache() {
    let [app, sso] = backends().await;
    reflect(&app);
    sso.behave(|request| match request.header("cookie") {
        Some(user) => {
            Reply::ok().header("X-User", user).header("Set-Cookie", &format!("seen-{user}"))
        }
        None => Reply::status(401),
    });
    let start = async |cache: &str| {
        let site = Site::new();
        site.write("htpasswd", HTPASSWD);
        let shared = format!("pool: app, strip_prefix: true{cache}");
        site.start(&format!(
            "server: {{trusted_proxies: [127.0.0.0/8]}}
routes:
  - {{path: /open, {shared}}}
  - {{path: /basic, basic_auth: {{file: htpasswd}}, {shared}}}
  - {{path: /auth, auth: {{pool: sso, path: /, copy_headers: [X-User]}}, {shared}}}
  - {{path: /tenant, request_headers: {{set: {{X-Tenant: {{template: '{{header:x-org}}'}}}}}}, {shared}}}
pools: {{app: {{backends: [{app}]}}, sso: {{backends: [{sso}]}}}}"
        ))
        .await
    };
    let (cached, plain) = tokio::join!(start(", cache: {ttl: 1m, stale_if_error: 1h}"), start(""));
    let (mut runner, mut reused) = (TestRunner::deterministic(), 0);
    for series in 0..60 {
        let visits = visits().new_tree(&mut runner).unwrap().current();
        for (step, Visit { route, kind, credentials, fields }) in visits.iter().enumerate() {
            let request = format!("GET /{route}/{series}/{kind}{credentials}{}", fields.concat());
            let (got, expected) = tokio::join!(cached.ask(&request), plain.ask(&request));
            reused +=
                usize::from(!got.header("age").is_empty() && cache_status(&got).starts_with(HIT));
            let told = |answer: &Answer| [answer.summary(), answer.header("set-cookie")];
            let (got, expected) = (told(&got), told(&expected));
            // A client with a cookie may get the page that `ttl` has kept of a client without one.
            let is_a_strangers = *kind == "silent"
                && *route != "auth"
                && got[0] == expected[0].replace(credentials.trim_start_matches("|Cookie: "), "-");
            assert!(
                got == expected || is_a_strangers,
                "{got:?} {expected:?} {:#?}",
                &visits[..=step]
            );
        }
    }
    assert!(reused > 40, "only {reused} requests were answered from the cache");
}

#[tokio::test]
async fn a_client_certificate_is_an_identity() {
    let ([a], site, ca) = (backends().await, Site::new(), Authority::new());
    a.behave(|request| {
        with_control(if request.path == "/public" { "public, max-age=60" } else { "max-age=60" })
    });
    ca.issue(ca.issue(&site, "site", &["127.0.0.1"]), "web", &["a"]);
    let pem = ["web.pem", "web.key"].map(|name| std::fs::read(site.path(name)).unwrap()).concat();
    let client = ca.client().identity(reqwest::Identity::from_pem(&pem).unwrap()).build().unwrap();
    let tls = "{certificates: [{cert: site.pem, key: site.key}], client_ca: ca.pem}";
    let listeners = format!("listeners: [{{address: 127.0.0.1:0, tls: {tls}}}]\n");
    let gateway = site.start(&(listeners + &config("cache: {}", &a))).await;
    for path in ["/", "/", "/public", "/public"] {
        let answer = client.get(format!("https://{}{path}", gateway.address)).send().await.unwrap();
        assert_eq!(answer.text().await.unwrap(), "A");
    }
    assert_eq!([a.got("/").len(), a.got("/public").len()], [2, 1]);
}

#[tokio::test]
async fn the_pools_of_a_split_share_nothing_even_when_one_fails_over() {
    let [mut a, b] = backends().await;
    let pools = format!("pools: {{one: {{backends: [{a}]}}, two: {{backends: [{b}]}}}}");
    let routes = "routes: [{split: {one: 1, two: 1}, cache: {ttl: 1m}}]";
    let gateway = Gateway::start(&format!("{routes}\n{pools}")).await;
    assert_eq!(gateway.shares(10).await, "A5 B5");
    assert_eq!([a.got("/").len(), b.got("/").len()], [1, 1]);

    a.stop().await;
    assert_cached(&gateway, &[("GET /new", "200 B", NOT_STORED)]).await;
    assert_eq!(gateway.metric("cache_responses").await, Some(2.0));
}

#[tokio::test]
async fn each_new_client_of_a_hit_is_bound_to_a_backend_of_its_own() {
    let [a, b] = backends().await;
    let pool =
        format!("pools: {{app: {{backends: [{a}, {b}], algorithm: round_robin, sticky: {{}}}}}}");
    let gateway =
        Gateway::start(&format!("routes: [{{pool: app, cache: {{ttl: 1m}}}}]\n{pool}")).await;
    let mut cookies = Vec::new();
    for status in [STORED, HIT] {
        let answer = gateway.ask("GET /").await;
        assert_eq!(cache_status(&answer), status);
        cookies.push(answer.header("set-cookie").split(';').next().unwrap().to_owned());
    }
    let mut bound = String::new();
    for cookie in &cookies {
        assert_eq!(gateway.ask(&format!("GET /|Cookie: {cookie}")).await.header("set-cookie"), "");
        bound += &gateway.ask(&format!("POST /other|Cookie: {cookie}")).await.body;
    }
    assert_eq!(Gateway::tally(&bound), "A1 B1");
}
