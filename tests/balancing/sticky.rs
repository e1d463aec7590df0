//! A pool's `sticky`.

use crate::harness::*;

/// The backend's name, and the cookie that the answer sets.
async fn visit(gateway: &Gateway, cookie: &str) -> (String, String) {
    let answer = gateway.ask(&format!("GET /|Cookie: a=b; {cookie}")).await;
    assert_eq!(answer.status, 200);
    let set = answer.header("set-cookie");
    (answer.body, set.split(';').next().unwrap().to_owned())
}

#[tokio::test]
async fn every_gateway_honours_a_cookie_until_its_backend_goes() {
    let [mut a, b, c, d] = backends().await;
    let pool = |backends| {
        with_pool(format!(
            "algorithm: swrr, backends: {backends}, sticky: {{cookie: route, max_age: 1h}}"
        ))
    };
    let (one, other) = (
        Gateway::start(&pool(list([&a, &b, &c]))).await,
        Gateway::start(&pool(list([&d, &b, &a]))).await,
    );
    let set = one.ask("GET /").await.header("set-cookie");
    let (of_a, attributes) = set.split_once("; ").unwrap();
    assert_eq!((of_a.len(), attributes), ("route=".len() + 16, "Path=/; HttpOnly; Max-Age=3600"));
    let (name, of_b) = visit(&one, "route=forged").await;
    assert_eq!(name, "B");
    for gateway in [&one, &other, &one, &other] {
        assert_eq!(visit(gateway, of_a).await, ("A".into(), of_a.into()));
        assert_eq!(visit(gateway, &of_b).await, ("B".into(), of_b.clone()));
    }
    a.always(Reply::ok().header("Cache-Control", "public, max-age=60"));
    assert_eq!(visit(&one, of_a).await, ("A".into(), String::new()));

    a.stop().await;
    one.patch(&b, r#"{"drain": true}"#).await;
    one.until_state(&b, "drain").await;
    for old in [of_a, &of_b] {
        let (name, new) = visit(&one, old).await;
        assert_eq!((&*name, visit(&one, &new).await), ("C", ("C".into(), new.clone())));
    }
}

#[tokio::test]
async fn a_connection_that_the_backend_has_closed_moves_no_session() {
    let [a, b] = backends().await;
    a.behave(
        |request| if request.earlier_on_connection > 0 { Reply::hang_up() } else { Reply::ok() },
    );
    let pool = format!("algorithm: swrr, backends: [{a}, {b}], sticky: {{}}");
    let gateway = Gateway::start(&with_pool_on_one_thread(pool)).await;
    let (_, cookie) = visit(&gateway, "").await;
    assert_eq!(visit(&gateway, &cookie).await, ("A".into(), String::new()));
    assert_eq!(a.got("/").len(), 3);
}

#[tokio::test]
async fn a_client_stays_on_its_side_of_a_split_until_that_has_no_share() {
    let [a, b] = backends().await;
    let config = |shares| {
        format!(
            "routes: [{{split: {shares}}}]\npools: {{a: {{backends: [{a}], sticky: {{}}}}, b: {{backends: [{b}], sticky: {{}}}}}}"
        )
    };
    let gateway = Gateway::start(&config("{a: 1, b: 1}")).await;
    let (_, cookie) = visit(&gateway, "").await;
    for _ in 0..3 {
        assert_eq!(visit(&gateway, &cookie).await.0, "A");
    }
    assert_eq!(gateway.order(4).await, "BABA");
    gateway.reload(&config("{a: 0, b: 1}")).await;
    assert_eq!(visit(&gateway, &cookie).await.0, "B");
}
