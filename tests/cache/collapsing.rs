//! Simultaneous requests for one URL.

use std::sync::Arc;

use futures::future::join_all;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::*;

/// Sends `count` requests, and returns once `in_flight` are at the gateway in all.
async fn crowd(gateway: &Gateway, count: usize, in_flight: usize) -> JoinHandle<Vec<Answer>> {
    let address = gateway.address;
    let answers = tokio::spawn(join_all((0..count).map(move |_| Answer::of(address, "GET /"))));
    gateway.until_metric("requests_in_flight", in_flight as f64).await;
    answers
}

/// A client whose request has reached the backend, and that reads nothing.
async fn first_client(gateway: &Gateway, backend: &Backend) -> TcpStream {
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n").await.unwrap();
    until_asked(backend, 1).await;
    client
}

async fn until_asked(backend: &Backend, count: usize) {
    eventually("the backend is asked", async || backend.got("/").len() == count).await;
}

#[tokio::test]
async fn simultaneous_misses_make_one_request() {
    let ([a], gate) = (backends().await, Arc::new(Notify::new()));
    a.always(with_control("max-age=60").when(&gate));
    let gateway = start("cache: {}", &a).await;
    let answers = crowd(&gateway, 100, 100).await;
    gate.notify_one();
    let answers = answers.await.unwrap();
    assert!(answers.iter().all(|answer| answer.summary() == "200 A"));
    assert!(answers.iter().any(|answer| cache_status(answer) == "fwd=miss; collapsed"));
    assert_eq!(a.got("/").len(), 1);
}

#[tokio::test]
async fn a_waiter_takes_over_from_a_first_client_that_leaves() {
    let [a] = backends().await;
    a.always(Reply::never());
    let gateway = start("cache: {}", &a).await;
    let first = first_client(&gateway, &a).await;
    let answers = crowd(&gateway, 5, 6).await;
    a.always(with_control("max-age=60"));
    drop(first);
    assert!(answers.await.unwrap().iter().all(|answer| answer.summary() == "200 A"));
    assert_eq!(a.got("/").len(), 2);
}

#[tokio::test]
async fn a_first_client_that_reads_nothing_holds_up_nobody() {
    let ([a], gate, text) = (backends().await, Arc::new(Notify::new()), numbered_text(8 << 20));
    a.always(with_control("max-age=60").body(&text).when(&gate));
    let gateway = start("cache: {}, buffer: {response: never}", &a).await;
    let _first = first_client(&gateway, &a).await;
    let answers = crowd(&gateway, 2, 3).await;
    gate.notify_one();
    assert!(answers.await.unwrap().iter().all(|answer| answer.body == text));
    assert_eq!(a.got("/").len(), 1);
}

#[tokio::test]
async fn requests_for_what_cannot_be_shared_reach_the_backend_side_by_side() {
    let replies = [
        with_control("private"),
        with_control("no-cache").header("ETag", "\"v1\""),
        Reply::status(500),
    ];
    for reply in replies {
        let ([a], gate) = (backends().await, Arc::new(Notify::new()));
        a.always(reply.when(&gate));
        let gateway = start("cache: {}", &a).await;
        let _first = first_client(&gateway, &a).await;
        let _answers = crowd(&gateway, 5, 6).await;
        a.always(Reply::never());
        gate.notify_one();
        // Had they waited out their limit, that would have taken five seconds.
        tokio::time::timeout(std::time::Duration::from_secs(4), until_asked(&a, 6)).await.unwrap();
    }
}

#[tokio::test]
async fn a_purge_keeps_a_response_that_is_under_way_out_of_the_store() {
    let ([a], gate) = (backends().await, Arc::new(Notify::new()));
    a.always(with_control("max-age=60").body("old").when(&gate));
    let gateway = start("cache: {}", &a).await;
    let answer = crowd(&gateway, 1, 1).await;
    until_asked(&a, 1).await;
    assert_eq!(gateway.cli("cache purge http://a.test/").await.0, 0);
    a.always(with_control("max-age=60").body("new"));
    gate.notify_one();
    assert_eq!(answer.await.unwrap()[0].body, "old");
    assert_cached(&gateway, &[("GET /", "200 new", STORED)]).await;
}
