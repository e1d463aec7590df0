//! Slow, silent and oversized clients.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

async fn limited(server: &str, backend: &Backend) -> Gateway {
    Gateway::start(&format!(
        "server: {{{server}}}\n{}",
        with_pool(format!("backends: [{backend}]"))
    ))
    .await
}

#[tokio::test]
async fn a_head_has_one_deadline_however_it_trickles() {
    let [a] = backends().await;
    a.always(Reply::ok().after(Duration::from_millis(900)));
    let gateway = limited("client_timeouts: {head: 400ms, idle: 400ms}", &a).await;
    assert_eq!(gateway.raw("").await, "");
    assert_contains(&gateway.raw("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await, " 200 ");
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nX: ").await.unwrap();
    eventually("the client is cut off", async || client.write_all(b"x").await.is_err()).await;
}

#[tokio::test]
async fn a_large_head_is_431() {
    let [a] = backends().await;
    let gateway = limited("max_header_size: 16KiB", &a).await;
    for (bytes, status) in [(15_000, " 200 "), (16_500, " 431 "), (900_000, " 431 ")] {
        assert_contains(
            &gateway.raw(format!("GET / HTTP/1.0\r\nX: {}\r\n\r\n", "x".repeat(bytes))).await,
            status,
        );
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_is_cut_off() {
    let [a] = backends().await;
    a.always(Reply::ok().body("x".repeat(64 << 20)));
    let gateway = limited("client_timeouts: {write: 300ms}", &a).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    client.read_u8().await.unwrap();
    eventually("the connection is closed", async || {
        gateway.metric("connections ").await == Some(0.0)
    })
    .await;
    assert_eq!(gateway.backend(&a).await["failures"], 0);
}

#[tokio::test]
async fn slow_clients_at_the_cap_make_room_for_others() {
    let [a] = backends().await;
    let upload = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\nx";
    for (opening, head) in [("", "1h"), ("GET / HT", "1h"), (upload, "500ms")] {
        let gateway =
            limited(&format!("max_connections: 5, client_timeouts: {{head: {head}}}"), &a).await;
        let mut slow = Vec::new();
        for _ in 0..20 {
            let mut client = TcpStream::connect(gateway.address).await.unwrap();
            let _ = client.write_all(opening.as_bytes()).await;
            slow.push(client);
        }
        gateway.until_served().await;
        eventually("the cap holds", async || gateway.metric("connections ").await.unwrap() <= 5.0)
            .await;
        assert!(gateway.metric("shed_connections_total").await.unwrap() >= 15.0);
    }
}

#[tokio::test]
async fn at_the_cap_a_new_client_waits_and_an_active_one_is_not_cut() {
    const GET: &[u8] = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n";
    let [a] = backends().await;
    let gateway = limited("max_connections: 1", &a).await;
    let exchange = async |client: &mut TcpStream| {
        client.write_all(GET).await.unwrap();
        assert_contains(&read_until(client, "\r\n\r\nA").await, " 200 ");
    };
    let mut active = TcpStream::connect(gateway.address).await.unwrap();
    exchange(&mut active).await;
    let mut newcomer = TcpStream::connect(gateway.address).await.unwrap();
    eventually("it waits", async || gateway.metric("waiting_listeners").await == Some(1.0)).await;
    for _ in 0..15 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        exchange(&mut active).await;
    }
    drop(active);
    exchange(&mut newcomer).await;
    assert_eq!(gateway.metric("shed_connections_total").await, Some(0.0));
}
