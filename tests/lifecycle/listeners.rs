//! Listeners that a reload adds, changes and removes.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::harness::*;

fn on(addresses: &[SocketAddr], backend: &Backend) -> String {
    let all: Vec<_> = addresses.iter().map(|address| format!("{{address: {address}}}")).collect();
    format!("listeners: [{}]\n{}", all.join(", "), with_pool(format!("backends: [{backend}]")))
}

#[tokio::test]
async fn an_added_listener_serves_and_a_removed_one_drains() {
    let ([a], [old, new], gate) =
        (backends().await, [(); 2].map(|()| unused_address()), Default::default());
    a.on("/held", Reply::ok().when(&gate));
    let mut gateway = Gateway::start(&on(&[old], &a)).await;
    let mut idle = TcpStream::connect(old).await.unwrap();
    idle.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    read_until(&mut idle, "\r\n\r\nA").await;
    let held = tokio::spawn(Answer::of(old, "GET /held"));
    eventually("it is held", async || !a.got("/held").is_empty()).await;

    // Neither a port that is taken nor its neighbour in the file changes anything.
    assert_contains(&gateway.try_reload(&on(&[new, a.address], &a)).await.1, "cannot listen on");
    assert!(TcpStream::connect(new).await.is_err());
    assert_eq!(Answer::of(old, "GET /").await.status, 200);

    gateway.reload(&on(&[new], &a)).await;
    assert_eq!(Answer::of(new, "GET /").await.status, 200);
    eventually("the old one is closed", async || TcpStream::connect(old).await.is_err()).await;
    gate.notify_one();
    assert_eq!(held.await.unwrap().status, 200);
    idle.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    assert_contains(&read_until(&mut idle, "\r\n\r\nA").await.to_lowercase(), "connection: close");

    gateway.upgrade().await;
    assert_eq!(Answer::of(new, "GET /").await.status, 200);
}

#[tokio::test]
async fn a_listener_moves_to_every_interface_on_the_same_port() {
    let [a] = backends().await;
    let wide =
        std::net::TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap().local_addr().unwrap();
    let [narrow, other] = [own_ip(), own_ip()].map(|ip| SocketAddr::from((ip, wide.port())));
    let gateway = Gateway::start(&on(&[narrow], &a)).await;
    gateway.reload(&on(&[wide], &a)).await;
    assert_eq!(Answer::of(other, "GET /").await.status, 200);
}

#[tokio::test]
async fn a_removed_listeners_idle_client_does_not_hold_up_a_shutdown() {
    let ([a], [old, new]) = (backends().await, [(); 2].map(|()| unused_address()));
    let config = |address| format!("server: {{drain_timeout: 1h}}\n{}", on(&[address], &a));
    let mut gateway = Gateway::start(&config(old)).await;
    let mut idle = TcpStream::connect(old).await.unwrap();
    idle.write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
    read_until(&mut idle, "\r\n\r\nA").await;
    gateway.reload(&config(new)).await;
    gateway.process.signal(nix::sys::signal::Signal::SIGTERM);
    assert!(gateway.process.exit().await.success());
}
