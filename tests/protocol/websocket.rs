//! Upgraded connections.

use std::net::SocketAddr;
use std::time::Duration;

use futures::{SinkExt, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{WebSocketStream, accept_async, client_async};

use crate::harness::*;

async fn echo_server() -> SocketAddr {
    let listener = TcpListener::bind((own_ip(), 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (sink, frames) = accept_async(stream).await?.split();
                frames.forward(sink).await
            });
        }
    });
    address
}

async fn open(gateway: &Gateway) -> WebSocketStream<TcpStream> {
    let socket = TcpStream::connect(gateway.address).await.unwrap();
    client_async("ws://app.test/", socket).await.unwrap().0
}

async fn echoes(socket: &mut WebSocketStream<TcpStream>) -> bool {
    let sent = socket.send(Message::text("hello")).await.is_ok();
    sent && socket
        .next()
        .await
        .is_some_and(|echo| echo.is_ok_and(|echo| echo == Message::text("hello")))
}

#[tokio::test]
async fn two_thousand_sockets_all_echo() {
    let gateway = Gateway::with_pool(format!("backends: [{}]", echo_server().await)).await;
    let tries = stream::iter(0..2_000).map(async |_| echoes(&mut open(&gateway).await).await);
    assert!(tries.buffer_unordered(50).all(async |echoed| echoed).await);
}

async fn outlasts_silence_and_a_reload(server: &str, timeouts: &str, silence: Duration) {
    let backend = echo_server().await;
    let config = |algorithm| {
        format!(
            "server: {{{server}}}\n{}",
            with_pool(format!(
                "algorithm: {algorithm}, backends: [{backend}], timeouts: {{{timeouts}}}"
            ))
        )
    };
    let gateway = Gateway::start(&config("swrr")).await;
    let mut socket = open(&gateway).await;
    gateway.reload(&config("least_conn")).await;
    tokio::time::sleep(silence).await;
    assert_eq!(gateway.backend(backend).await["in_flight"], 1);
    assert!(echoes(&mut socket).await);
}

#[tokio::test]
async fn a_quiet_socket_outlasts_every_other_timeout() {
    let server = "client_timeouts: {head: 1s, idle: 1s, read: 1s}";
    outlasts_silence_and_a_reload(server, "read: 1s", Duration::from_secs(2)).await;
}

#[tokio::test]
#[ignore = "takes over a minute"]
async fn a_quiet_socket_outlasts_the_default_timeouts() {
    outlasts_silence_and_a_reload("", "", Duration::from_secs(63)).await;
}

#[tokio::test]
async fn the_tunnel_timeout_ends_it_and_is_no_fault_of_the_backend() {
    let backend = echo_server().await;
    let gateway =
        Gateway::with_pool(format!("backends: [{backend}], timeouts: {{tunnel: 1s}}")).await;
    assert!(open(&gateway).await.next().await.is_none_or(|end| end.is_err()));
    assert_eq!(gateway.backend(backend).await["failures"], 0);
}
