//! Whole requests through the policy, with no socket.

mod backends;
mod changes;
mod guards;
mod paths;
mod regexes;
mod routes;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use evenkeel_config::{Address, BackendParams, Config};
use evenkeel_pool::{Pool, SourceState};
use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use crate::protocol::message::testing::{edited, fields, with_request};
use crate::*;

struct Rig {
    policy: Policy,
    pool: Arc<Pool>,
    _reconciler: AbortOnDropHandle<()>,
}

impl Rig {
    /// One route to a pool of two backends. The settings are in YAML's flow style.
    async fn new(server: &str, route: &str, pool: &str) -> Self {
        let file = format!(
            "{{server: {{{server}}}, listeners: [{{address: '127.0.0.1:0', name: own}}], \
             routes: [{{pool: app, {route}}}], pools: {{app: {{backends: ['a:1'], {pool}}}}}}}"
        );
        let config = Arc::new(Config::parse(file.as_bytes(), Path::new("")).unwrap());
        let (pool, _reconciler) = Pool::start("app", Arc::default());
        let source = Arc::new(SourceState::new("file", String::new(), false));
        pool.configure(config.pools["app"].clone(), vec![source.clone()], [].into());
        let listed = [1, 2]
            .map(|port| (Address::Ip(([127, 0, 0, 1], port).into()), BackendParams::default()));
        pool.offer(&source, listed.into()).unwrap();
        pool.settled().await;
        let pool_refs = HashMap::from([("app", Arc::new(PoolRef::new(pool.clone())))]);
        let router = Router::new(config, &pool_refs, None);
        Self {
            policy: Policy { router, counters: Arc::default(), access_log: None, tracer: None },
            pool,
            _reconciler,
        }
    }

    fn admit(&self, request: &str) -> (RequestState, Result<Attempts, Reply>) {
        with_request(request, |request| {
            let (routing, now) = (self.policy.route(request, &peer()), Instant::now());
            let (mut state, destination) =
                self.policy.begin_request(request, &peer(), routing, now);
            let services = explain::Placeholders::of(&state);
            let admitted =
                match state.admit(request, &peer(), destination, &services).now_or_never().unwrap()
                {
                    Admitted::Forward(attempts) => Ok(attempts),
                    Admitted::Reply(reply) | Admitted::File(reply, ()) => Err(reply),
                };
            (state, admitted)
        })
    }

    fn forward(&self, request: &str) -> (RequestState, Attempts) {
        let (state, admitted) = self.admit(request);
        (state, admitted.ok().unwrap())
    }
}

/// It only routes: its pools `p` to `s` are not running.
fn policy_of(routes: &str) -> Policy {
    let pools = ["p", "q", "r", "s"].map(|name| format!("{name}: {{backends: ['{name}:1']}}"));
    policy_with(routes, &pools.join(", "))
}

fn policy_with(routes: &str, pools: &str) -> Policy {
    let file = format!(
        "{{listeners: [{{address: '127.0.0.1:0', name: own}}, {{address: '127.0.0.2:0', name: other}}], \
         routes: [{routes}], pools: {{{pools}}}}}"
    );
    let config = Arc::new(Config::parse(file.as_bytes(), Path::new("")).unwrap());
    Policy {
        router: Router::new(config, &HashMap::new(), None),
        counters: Arc::default(),
        access_log: None,
        tracer: None,
    }
}

fn peer() -> DownstreamPeer {
    let ends = crate::ConnectionEnds::new(([10, 0, 0, 1], 0).into(), ([127, 0, 0, 1], 8080).into());
    DownstreamPeer::new(ends, false, (([127, 0, 0, 1], 0).into(), 0), 8080)
}

#[tokio::test]
async fn a_request_is_admitted_or_gets_the_gateways_own_answer() {
    let long = format!("GET / 1.1|X: {}", "x".repeat(1_024));
    let edits = "response_headers: {remove: [content-type], set: {X-A: b}}";
    let limited = format!("max_body_size: 5, {edits}");
    let moved = "redirect: {to: https, port: 8443}";
    for (route, request, expected) in [
        ("path: /v1", "GET /v1/a 1.0", "admitted"),
        ("path: /v1", "GET /v12 1.0", "404 "),
        ("host: a.test", "GET / 2 A.test:81", "admitted"),
        ("host: a.test", "GET http://b.test/ 1.1|Host: a.test", "404 "),
        ("", "OPTIONS * 1.0", "admitted"),
        ("", "GET * 1.0", "400 "),
        ("", "GET /a/../../b 1.0", "400 "),
        ("", &long, "431 "),
        (&limited, "PUT / 1.0|Content-Length: 5", "admitted"),
        (&limited, "PUT / 1.0|Content-Length: 6", "|Content-Length: 22|X-A: b"),
        (moved, "GET /a?b 1.1|Host: a.test:81", "308 Location: https://a.test:8443/a?b"),
        (moved, "GET / 1.0", "400 "),
    ] {
        let (state, admitted) = Rig::new("max_header_size: 1024", route, "").await.admit(request);
        let got = admitted.map_or_else(
            |reply| {
                let fields = edited(&fields("")[..], &state.reply_fields(&reply));
                format!("{} {fields}", reply.status.as_u16())
            },
            |_| "admitted".into(),
        );
        assert!(got.contains(expected), "{route}; {request}: {got}");
    }
}

#[tokio::test]
async fn a_trusted_proxy_may_call_a_secure_request_https_or_wss() {
    let rig = Rig::new("trusted_proxies: [10.0.0.0/8]", "redirect: https", "").await;
    for (scheme, is_secure) in
        [("https", true), ("WSS", true), ("https, http", true), ("ws", false)]
    {
        let (_, admitted) = rig.admit(&format!("GET / 1.1|Host: a|X-Forwarded-Proto: {scheme}"));
        assert_eq!(admitted.is_ok(), is_secure, "{scheme}");
    }
}

#[tokio::test]
async fn only_admission_counts_against_a_rate_limit() {
    let rig = Rig::new("", "rate_limit: {per_second: 0.001}", "").await;
    with_request("GET / 1.1|Host: a", |request| drop(rig.policy.route(request, &peer())));
    assert!(rig.admit("GET / 1.1|Host: a").1.is_ok());
    assert_eq!(rig.admit("GET / 1.1|Host: a").1.err().unwrap().status, 429);
}

#[tokio::test]
async fn a_request_is_edited_for_its_backend() {
    const TOLD: &str = "X-Forwarded-For: 10.0.0.1|X-Forwarded-Proto: http|X-Forwarded-Host: a";
    let trusting = "trusted_proxies: [10.0.0.0/8]";
    let claims = "GET / 1.1|Host: a|X-Forwarded-For: 1.1.1.1|x-forwarded-for: 2.2.2.2|\
        X_Forwarded_Proto: https|Forwarded: for=x|X-Forwardedly: kept";
    let edits = "request_headers: {remove: [x-a, X-Forwarded-Host], set: {X-B: new, Host: b}}";
    for (server, route, pool, request, expected) in [
        ("", "", "", claims, format!("/ Host: a|X-Forwardedly: kept|{TOLD}")),
        (
            trusting,
            "",
            "",
            claims,
            "/ Host: a|Forwarded: for=x|X-Forwardedly: kept|".to_owned()
                + &TOLD.replace("10.0.0.1", "1.1.1.1, 2.2.2.2, 10.0.0.1"),
        ),
        (
            "",
            edits,
            "",
            "GET / 1.1|Host: a|X-A: 1|x-b: 2|X_a: 3|X_B: 4|X_Request_Id: 5",
            "/ X-Forwarded-For: 10.0.0.1|X-Forwarded-Proto: http|Host: b|X-B: new".into(),
        ),
        (
            "",
            "",
            "keepalive: false",
            "PUT / 1.1|Host: a|TE: x|Connection: keep-alive|Upgrade: h2c|Expect: 100-continue",
            format!("/ Host: a|{TOLD}|Connection: close"),
        ),
        (
            "",
            "",
            "keepalive: false",
            "GET / 1.1|Host: a|Upgrade: h2c, SPDY/3.1",
            format!("/ Host: a|{TOLD}|Connection: Upgrade|Upgrade: SPDY/3.1"),
        ),
        ("", "", "", "GET / 2 a|cookie: 1|cookie: 2", format!("/ Host: a|Cookie: 1; 2|{TOLD}")),
        (
            "",
            "",
            "protocol: http2",
            "GET / 2 a|te: trailers",
            format!("/ Host: a|TE: trailers|{TOLD}"),
        ),
        (
            "",
            "",
            "",
            "PUT / 1.1|Host: a|Content-Length: 1, 1|X_Y: z",
            format!("/ Host: a|X_Y: z|Content-Length: 1|{TOLD}"),
        ),
        (
            "",
            "path: /v",
            "keepalive: false",
            "GET //v?// 1.1|Host: a|Authorization: NTLM x",
            format!("/v?// Authorization: NTLM x|Host: a|{TOLD}"),
        ),
        ("", "", "", "GET http://a?q 1.1|Host: a", format!("/?q Host: a|{TOLD}")),
        (
            "",
            "path: /v, strip_prefix: true",
            "",
            "GET /v/w 1.1|Host: a",
            format!("/w Host: a|{TOLD}"),
        ),
        ("", "request_headers: {remove: [Host]}", "", "GET / 2 a", format!("/ {TOLD} lacks Host")),
        ("", "", "", "GET / 1.0", format!("/ {} lacks Host", &TOLD[..TOLD.rfind('|').unwrap()])),
    ] {
        let (state, attempts) = Rig::new(server, route, pool).await.forward(request);
        let got = with_request(request, |request| {
            let peer = peer();
            let edits = state.request_edits(request, &peer, &attempts);
            let target = edits.target.as_deref().unwrap_or(request.target).escape_ascii();
            let host = if edits.lacks_host() { " lacks Host" } else { "" };
            format!("{target} {}{host}", edited(request.fields, &edits))
        });
        let id = format!("|X-Request-Id: {}", state.routed.client.request_id.escape_ascii());
        assert!(got.contains(&id), "{got}");
        assert_eq!(got.replace(&id, ""), expected, "{request}");
    }
}

#[tokio::test]
async fn a_response_is_edited_for_its_client() {
    let rig = Rig::new("", "response_headers: {remove: [Server], set: {X-A: new}}", "").await;
    for (status, response, expected) in [
        (200, "server: s|x-a: old|Content-Length: 2, 2", Some("Content-Length: 2|X-A: new")),
        (200, "Transfer-Encoding: chunked|Content-Length: 2", Some("X-A: new")),
        (200, "Endpoint-Load-Metrics: TEXT cpu_utilization=1|X-B: b", Some("X-B: b|X-A: new")),
        (204, "Connection: x-b|X-B: b|Keep-Alive: 1", Some("X-A: new")),
        (200, "Upgrade: h2|TE: a|Trailer: b|Proxy-Connection: c", Some("X-A: new")),
        (426, "Upgrade: websocket", Some("Upgrade: websocket|X-A: new")),
        (103, "Server: s|Content-Length: 2", Some("Server: s")),
        (101, "Upgrade: websocket", None),
        (200, "Content-Length: 1|Content-Length: 2", None),
    ] {
        let ((state, mut attempts), response) =
            (rig.forward("GET / 1.1|Host: a"), fields(response));
        attempts.next_backend(Instant::now()).unwrap();
        let received = attempts.receive(status, &response[..], Progress::default(), Instant::now());
        let edits =
            received.map(|head| state.response_edits(status, &response[..], head, &attempts));
        assert_eq!(edits.ok().map(|edits| edited(&response[..], &edits)).as_deref(), expected);
    }
}

#[tokio::test]
async fn attempts_go_to_other_backends_until_none_or_no_allowance_is_left() {
    let sent = FailurePoint::Sent { can_be_resent: true, was_uploading: false };
    for (pool, method, kind, stage, expected) in [
        ("", "POST", FailureKind::Unreachable, FailurePoint::Connecting, (2, 502)),
        (
            "retries: {attempts: 1}",
            "GET",
            FailureKind::Unreachable,
            FailurePoint::Connecting,
            (1, 502),
        ),
        ("", "GET", FailureKind::ReadTimeout, sent, (2, 504)),
        ("", "POST", FailureKind::ReadTimeout, sent, (1, 504)),
        ("retries: {budget_percent: 0}", "GET", FailureKind::ReadTimeout, sent, (1, 504)),
        ("", "GET", FailureKind::ClientTimeout, sent, (1, 408)),
        ("", "GET", FailureKind::ClientLeft, sent, (1, 499)),
    ] {
        let (rig, now) = (Rig::new("", "", pool).await, Instant::now());
        let ((mut state, mut attempts), mut tried) =
            (rig.forward(&format!("{method} / 1.1|Host: a")), vec![]);
        let failure = loop {
            match attempts.next_backend(now) {
                Ok(backend) => tried.extend(backend),
                Err(failure) => break failure,
            }
            if !attempts.record_failure_and_decide_retry(&Failure::new(kind, ""), stage, now) {
                break Failure::new(kind, "");
            }
        };
        let status = state
            .give_up(failure, Outcome::default(), Some(&attempts))
            .map(|reply| reply.status.as_u16());
        let outcome = Outcome { status, ..Outcome::default() };
        rig.policy.finish(&state, outcome, Some(&attempts), now);
        drop((state, attempts));
        tried.dedup();
        let counted: Vec<_> = rig.pool.traffic.statuses().into_iter().collect();
        assert_eq!((tried.len(), counted), (expected.0, vec![(expected.1, 1)]), "{kind:?} {pool}");
        assert_eq!(rig.policy.counters.in_flight(), 0);
    }
}
