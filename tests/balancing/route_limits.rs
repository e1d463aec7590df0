//! A route's own `timeouts` and `retries`.

use std::sync::Arc;
use std::time::Duration;

use crate::harness::*;

const SLOW: Duration = Duration::from_millis(400);

async fn statuses<const N: usize>(gateway: &Gateway, paths: [&str; N]) -> Vec<u16> {
    futures::future::join_all(paths.map(async |path| gateway.get(path).await.0)).await
}

#[tokio::test]
async fn a_routes_timeouts_replace_the_pools_key_by_key() {
    let [http1] = backends().await;
    http1.always(Reply::ok().after(SLOW));
    let http2 = serve_http2(async |_, mut respond| {
        tokio::time::sleep(SLOW).await;
        let _ = respond.send_response(http::Response::new(()), true);
    })
    .await;
    for backend in [format!("[{http1}]"), format!("[{http2}], protocol: http2")] {
        let gateway = Gateway::start(&format!(
            "routes:
  - {{path: /plain, pool: hasty}}
  - {{path: /longer, pool: hasty, timeouts: {{read: 1m}}}}
  - {{path: /other-key, pool: hasty, timeouts: {{write: 1m}}}}
  - {{path: /shorter, pool: patient, timeouts: {{read: 50ms}}}}
  - {{path: /total, pool: patient, timeouts: {{total: 50ms}}}}
  - {{path: /pools-total, pool: bounded, timeouts: {{read: 1m}}}}
  - {{path: /longer-total, pool: bounded, timeouts: {{total: 1m}}}}
pools:
  hasty: {{backends: {backend}, timeouts: {{read: 50ms}}}}
  patient: {{backends: {backend}}}
  bounded: {{backends: {backend}, timeouts: {{total: 50ms}}}}"
        ))
        .await;
        let cut = ["/plain", "/other-key", "/shorter", "/total", "/pools-total"];
        assert_eq!(statuses(&gateway, cut).await, [504; 5], "{backend}");
        assert_eq!(statuses(&gateway, ["/longer", "/longer-total"]).await, [200; 2], "{backend}");
    }
}

#[tokio::test]
async fn a_routes_retries_replace_the_pools_key_by_key() {
    let all: [Backend; 4] = backends().await;
    all.iter().for_each(|backend| backend.always(Reply::status(503)));
    let gateway = Gateway::start(&format!(
        "routes:
  - {{path: /plain, pool: app}}
  - {{path: /once, pool: app, retries: {{attempts: 1}}}}
  - {{path: /more, pool: app, retries: {{attempts: 4}}}}
  - {{path: /no-status, pool: app, retries: {{statuses: []}}}}
  - {{path: /own-status, pool: bare, retries: {{statuses: [5xx]}}}}
pools:
  app: {{backends: {0}, retries: {{attempts: 2, statuses: [503]}}}}
  bare: {{backends: {0}}}",
        list(&all)
    ))
    .await;
    for (path, attempts) in
        [("/plain", 2), ("/once", 1), ("/more", 4), ("/no-status", 1), ("/own-status", 3)]
    {
        assert_eq!(gateway.get(path).await.0, 503);
        assert_eq!(all.iter().map(|own| own.got(path).len()).sum::<usize>(), attempts, "{path}");
    }
}

#[tokio::test]
async fn they_hold_in_the_pool_that_a_split_fails_over_to() {
    let ([slow], dead) = (backends().await, unused_address());
    slow.always(Reply::ok().after(SLOW));
    let gateway = Gateway::start(&format!(
        "routes: [{{split: {{dead: 1, slow: 1}}, timeouts: {{read: 1m}}, retries: {{attempts: 2}}}}]
pools:
  dead: {{backends: [{dead}], retries: {{attempts: 1}}}}
  slow: {{backends: [{slow}], retries: {{attempts: 1}}, timeouts: {{read: 50ms}}}}"
    ))
    .await;
    assert_eq!(statuses(&gateway, ["/", "/"]).await, [200; 2]);
}

#[tokio::test]
async fn they_hold_for_a_retry_after_a_reload_has_changed_the_pool() {
    let ([first, second], gate) = (backends().await, Arc::default());
    first.always(Reply::hang_up().when(&gate));
    second.always(Reply::ok().after(SLOW));
    let config = |pool: &str| {
        format!(
            "routes: [{{pool: app, timeouts: {{read: 1m}}, retries: {{attempts: 2}}}}]
pools: {{app: {{backends: [{first}, {{address: {second}, backup: true}}], {pool}}}}}"
        )
    };
    let gateway = Gateway::start(&config("")).await;
    let reload = async {
        eventually("the first attempt has begun", async || first.got("/").len() == 1).await;
        gateway.reload(&config("timeouts: {read: 50ms}, retries: {attempts: 1}")).await;
        gate.notify_one();
    };
    assert_eq!(tokio::join!(gateway.get("/"), reload).0, (200, "B".into()));
}

#[tokio::test]
async fn keys_that_only_a_pool_can_have_are_refused() {
    let gateway = Gateway::with_pool("backends: [127.0.0.1:1]").await;
    for (keys, why) in [
        ("timeouts: {upstream_idle: 1s}", "only for a pool"),
        ("retries: {budget_percent: 5}", "only for a pool"),
        ("retries: {statuses: [200]}", "routes[0].retries.statuses: takes only statuses of 400"),
        ("retries: off", "write `{attempts: 1}`"),
    ] {
        let config = with_pool("backends: [127.0.0.1:1]");
        let config = config.replace("{pool: app}", &format!("{{pool: app, {keys}}}"));
        assert_contains(&gateway.try_reload(&config).await.1, why);
    }
}
