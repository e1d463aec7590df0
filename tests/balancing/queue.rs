//! Requests that wait while all backends are at `max_conns`.

use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::harness::*;

/// A pool whose one backend takes one request at a time, and is holding one until the gate is notified.
async fn held(queue: &str) -> (Gateway, Backend, Arc<Notify>, TcpStream) {
    let ([a], gate) = (backends().await, Arc::default());
    a.on("/held", Reply::ok().when(&gate));
    let pool = format!("backends: [{{address: {a}, max_conns: 1}}], queue: {queue}");
    let gateway = Gateway::with_pool(pool).await;
    let client = post(&gateway, "/held", "").await;
    eventually("it is held", async || a.got("/held").len() == 1).await;
    (gateway, a, gate, client)
}

async fn post(gateway: &Gateway, path: &str, body: &str) -> TcpStream {
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let head = format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {}", body.len());
    client.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await.unwrap();
    client
}

async fn until_waiting(gateway: &Gateway, count: usize) {
    let is_so = async || gateway.metric("queue_length").await == Some(count as f64);
    eventually(&format!("{count} wait"), is_so).await;
}

#[tokio::test]
async fn requests_are_served_in_order_without_those_whose_client_left() {
    let (gateway, a, gate, _first) = held("{timeout: 30s}").await;
    let (bodies, mut clients) = (["", "one", "gone", "", &"x".repeat(40_000), "last"], Vec::new());
    for body in bodies {
        clients.push(post(&gateway, "/", body).await);
        until_waiting(&gateway, clients.len()).await;
    }
    clients.drain(2..4);
    until_waiting(&gateway, 4).await;
    gate.notify_one();
    for client in &mut clients {
        assert_contains(&read_until(client, "\r\n\r\n").await, " 200 ");
    }
    let got: Vec<_> = a.got("/").into_iter().map(|request| request.body).collect();
    assert_eq!(got, [0, 1, 4, 5].map(|index| bodies[index].as_bytes()));
    assert_eq!(gateway.metric("queue_wait_seconds_count").await, Some(6.0));
}

#[tokio::test]
async fn the_queue_is_bounded_in_length_and_time() {
    let (gateway, _a, _gate, _first) = held("{timeout: 2s, max: 1}").await;
    let mut waiting = post(&gateway, "/", "").await;
    until_waiting(&gateway, 1).await;
    assert_eq!(gateway.get("/").await.0, 503);
    assert_contains(&read_until(&mut waiting, "\r\n\r\n").await, " 503 ");
    for cause in ["queue_full", "queue_timeout"] {
        let series = format!("refusals_total{{cause=\"{cause}\"}}");
        eventually(cause, async || gateway.metric(&series).await == Some(1.0)).await;
    }
}

#[tokio::test]
async fn a_waiting_request_follows_changes_to_the_pool() {
    let ((gateway, a, _gate, _first), [_, b]) = (held("{timeout: 30s}").await, backends().await);
    let mut waiting = post(&gateway, "/", "").await;
    until_waiting(&gateway, 1).await;
    gateway.patch(&a, r#"{"drain": true}"#).await;
    assert_contains(&read_until(&mut waiting, "\r\n\r\n").await, " 503 ");

    gateway.patch(&a, r#"{"drain": false}"#).await;
    let mut waiting = post(&gateway, "/", "").await;
    until_waiting(&gateway, 1).await;
    gateway
        .reload(&with_pool(format!("backends: [{{address: {a}, max_conns: 1}}, {b}], queue: {{}}")))
        .await;
    assert_contains(&read_until(&mut waiting, "\r\n\r\nB").await, " 200 ");
}
