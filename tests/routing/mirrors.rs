//! A route with a list of mirrors.

use crate::harness::*;

#[tokio::test]
async fn each_mirror_gets_its_own_percent_and_a_hung_one_holds_nobody_up() {
    let [real, all, quarter, hung] = backends().await;
    hung.always(Reply::never());
    let config = |mirrors: &str| {
        format!(
            "routes: [{{pool: app, mirror: [{mirrors}], request_headers: {{set: {{X-A: b}}}}}}]
pools: {{app: {{backends: [{real}]}}, all: {{backends: [{all}]}}, quarter: {{backends: [{quarter}]}},
  hung: {{backends: [{hung}]}}}}"
        )
    };
    let gateway =
        Gateway::start(&config("{pool: hung}, {pool: quarter, percent: 25}, {pool: all}")).await;
    for _ in 0..8 {
        let post = gateway.request(reqwest::Method::POST, "/").body("data");
        assert_eq!(post.send().await.unwrap().text().await.unwrap(), "A");
    }
    let counts = || [&all, &quarter, &hung].map(|backend| backend.got("/").len());
    eventually("the copies have come", async || counts() == [8, 2, 8]).await;
    for copy in all.got("/").iter().chain(&quarter.got("/")) {
        assert_eq!((&copy.body[..], copy.header("x-a")), (&b"data"[..], Some("b")));
    }

    let explained = gateway.site.output(&["explain", "/"]).await;
    assert_contains(
        &explained,
        "mirror: 100% to hung\nmirror: 25% to quarter\nmirror: 100% to all\n",
    );
    for (mirrors, why) in [
        (&*["{pool: all}"; 33].join(", "), "mirror: exceeds the limit of 32 mirrors"),
        ("{pool: all}, {pool: missing}", "unknown pool `missing`"),
    ] {
        assert_contains(&gateway.try_reload(&config(mirrors)).await.1, why);
    }
}
