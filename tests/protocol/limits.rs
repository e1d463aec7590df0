//! Slow, silent and oversized clients.

use std::time::Duration;

use http::Request;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

async fn limited(server: &str, backend: &Backend) -> Gateway {
    Gateway::start(&format!(
        "{H2C}server: {{{server}}}\n{}",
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

/// One connection at most, whose requests count as stalled after 2 s.
const ONE_CONNECTION: &str = "max_connections: 1, client_timeouts: {head: 2s}";
/// An active client moves some bytes `STEPS` times, `PACE` apart, and so outlasts that.
const STEPS: usize = 40;
const PACE: Duration = Duration::from_millis(100);

/// Returns a client that waits for room.
async fn newcomer(gateway: &Gateway) -> TcpStream {
    eventually("the cap is reached", async || gateway.metric("connections ").await == Some(1.0))
        .await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    client
}

#[tokio::test]
async fn at_the_cap_an_old_upload_that_makes_progress_is_not_cut() {
    let [a] = backends().await;
    let gateway = limited(ONE_CONNECTION, &a).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    let head = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {STEPS}\r\n\r\n");
    client.write_all(head.as_bytes()).await.unwrap();
    let _waiting = newcomer(&gateway).await;
    for _ in 0..STEPS {
        tokio::time::sleep(PACE).await;
        client.write_all(b"x").await.unwrap();
    }
    assert_contains(&read_until(&mut client, "\r\n\r\n").await, " 200 ");
}

#[tokio::test]
async fn at_the_cap_an_old_download_that_makes_progress_is_not_cut() {
    let [a] = backends().await;
    a.on("/large", Reply::ok().body("x".repeat(16 << 20)));
    let gateway = limited(ONE_CONNECTION, &a).await;
    let mut client = TcpStream::connect(gateway.address).await.unwrap();
    client.write_all(b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    let mut waiting = newcomer(&gateway).await;
    for _ in 0..STEPS {
        tokio::time::sleep(PACE).await;
        client.read_exact(&mut [0; 32 << 10]).await.unwrap();
    }
    assert_eq!(gateway.metric("shed_connections_total").await, Some(0.0));
    // Now the download stalls.
    assert_contains(&read_until(&mut waiting, "\r\n\r\n").await, " 200 ");
}

#[tokio::test]
async fn at_the_cap_an_http2_connection_loses_only_its_stalled_streams() {
    for has_stalled_stream in [false, true] {
        let [a] = backends().await;
        a.on("/large", Reply::ok().body("x".repeat(STEPS * 16_384 + 65_535)));
        let gateway = limited(ONE_CONNECTION, &a).await;
        let mut client = connect_http2(&gateway).await;
        let mut send = |request: http::request::Builder, is_whole| {
            client.send_request(request.body(()).unwrap(), is_whole).unwrap()
        };
        let post = || Request::post("http://a/").header("content-length", STEPS);
        let stalled = has_stalled_stream.then(|| send(post(), false));
        let (answer, mut upload) = send(post(), false);
        let mut download = send(Request::get("http://a/large"), true).0.await.unwrap().into_body();
        let mut waiting = newcomer(&gateway).await;
        for step in 1..=STEPS {
            tokio::time::sleep(PACE).await;
            upload.send_data("x".into(), step == STEPS).unwrap();
            let piece = download.data().await.unwrap().unwrap();
            download.flow_control().release_capacity(piece.len()).unwrap();
        }
        assert_eq!(answer.await.unwrap().status(), 200);
        while let Some(piece) = download.data().await {
            let _ = download.flow_control().release_capacity(piece.unwrap().len());
        }
        if let Some((answer, _upload)) = stalled {
            assert!(tokio::time::timeout(DEADLINE, answer).await.unwrap().unwrap_err().is_reset());
            assert_contains(&read_until(&mut waiting, "\r\n\r\n").await, " 200 ");
        }
    }
}
