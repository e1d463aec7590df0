//! The TLS handshake between Chromium and the gateway, as it looks on the wire.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::chromium::Chromium;
use crate::harness::*;

/// The start of a `key_share` extension that holds 1,120 bytes for X25519MLKEM768. A HelloRetryRequest
/// names a group too, but holds no share.
const ML_KEM_SHARE: [u8; 8] = [0x00, 0x33, 0x04, 0x64, 0x11, 0xec, 0x04, 0x60];

/// Relays a connection, and reports the first TLS record that the server sends.
async fn relay(
    client: TcpStream,
    server: TcpStream,
    first_records: mpsc::UnboundedSender<Vec<u8>>,
) -> std::io::Result<()> {
    let (mut from_client, mut to_client) = client.into_split();
    let (mut from_server, mut to_server) = server.into_split();
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
    let mut record = vec![0; 5];
    from_server.read_exact(&mut record).await?;
    record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
    from_server.read_exact(&mut record[5..]).await?;
    first_records.send(record.clone()).unwrap();
    to_client.write_all(&record).await?;
    tokio::io::copy(&mut from_server, &mut to_client).await.map(drop)
}

#[tokio::test]
#[ignore = "needs chromium"]
async fn chromium_gets_ml_kem_in_one_round_trip() {
    let site = Site::new();
    Authority::new().issue(&site, "site", &["127.0.0.1"]);
    let tls = "tls: {certificates: [{cert: site.pem, key: site.key}]}";
    let config = format!(
        "listeners: [{{address: 127.0.0.1:0, {tls}}}]\nroutes: [{{respond: {{body: hello}}}}]"
    );
    let gateway = site.start(&config).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    let (sender, mut first_records) = mpsc::unbounded_channel();
    let address = gateway.address;
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, TcpStream::connect(address).await.unwrap(), sender.clone()));
        }
    });

    let page = Chromium::open("about:blank").await;
    page.accept_any_certificate().await;
    page.visit(&url).await;
    page.until("body", "hello").await;
    let hello = first_records.recv().await.unwrap();
    assert!(memchr::memmem::find(&hello, &ML_KEM_SHARE).is_some(), "{hello:02x?}");
}
