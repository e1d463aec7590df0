//! What the scenarios are built from. Everything here stops when it is dropped.

mod answer;
mod authority;
mod backend;
mod dns_server;
mod gateway;
mod http2;
mod load;
mod process;
mod signing_key;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use answer::Answer;
pub use authority::{Authority, tls_acceptor};
pub use backend::{Backend, Reply, backends, list, read_chunks, read_until, serve_raw};
pub use dns_server::{DnsServer, Zone};
pub use gateway::{
    Gateway, Site, evenkeel, has_fast_path, logged_address, streaming_uploads, with_pool,
    with_pool_on_one_thread,
};
pub use http2::{H2C, connect_http2, serve_http2};
pub use load::Load;
pub use process::Process;
pub use signing_key::{SigningKey, base64url, in_seconds, key_set, signing_input};

/// Generous, since it passes only when a test is failing anyway.
pub const DEADLINE: Duration = Duration::from_secs(30);

pub static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| client().build().unwrap());

pub fn client() -> reqwest::ClientBuilder {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    // Each test has its own runtime, and a pooled connection would die with the one that made it.
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(DEADLINE)
        .pool_max_idle_per_host(0)
}

/// A loopback address that no other test uses, each higher than the last. A port on it stays free
/// while its server is stopped.
pub fn own_ip() -> Ipv4Addr {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let process = 2 + std::process::id() % 250;
    Ipv4Addr::from(127 << 24 | process << 16 | NEXT.fetch_add(1, Ordering::Relaxed))
}

/// An address where nothing listens.
pub fn unused_address() -> SocketAddr {
    std::net::TcpListener::bind((own_ip(), 0)).unwrap().local_addr().unwrap()
}

/// Polls until `holds`, or fails naming `what`.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Text of this length in which any byte that is lost, repeated or moved shows.
pub fn numbered_text(length: usize) -> String {
    let mut text: String = (0..length.div_ceil(8)).map(|number| format!("{number:07x} ")).collect();
    text.truncate(length);
    text
}
