//! Connections that are passed on whole, and the PROXY protocol toward backends. These tests use the
//! harness alone.

mod listeners;
mod mistakes;
mod passthrough;
mod proxy_protocol;

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::harness::*;

/// A whole file with one listener that has these `keys`, and with the pool `app`.
fn with_listener(keys: &str, pool: impl Display) -> String {
    format!(
        "listeners: [{{address: 127.0.0.1:0, {keys}}}]\naccess_log: {{path: access.log}}\n\
         pools:\n  app: {{{pool}}}\n"
    )
}

/// Sends `name` and a line's end, and then sends back all that comes.
async fn greet_and_echo(mut stream: impl AsyncRead + AsyncWrite + Unpin, name: &str) {
    let _ = stream.write_all(format!("{name}\n").as_bytes()).await;
    let (mut reader, mut writer) = tokio::io::split(stream);
    let _ = tokio::io::copy(&mut reader, &mut writer).await;
    let _ = writer.shutdown().await;
}

/// A backend that speaks first, as [`greet_and_echo`] does.
async fn greeter(name: &'static str) -> SocketAddr {
    serve_raw(move |socket| greet_and_echo(socket, name)).await
}

/// Connects from the loopback address that ends in `last_octet`.
async fn connect_from(last_octet: u8, to: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, last_octet], 0).into()).unwrap();
    socket.connect(to).await.unwrap()
}

/// The next line without its end, or what has come of it when the connection ends.
async fn line(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut text = String::new();
    while let Ok(byte) = tokio::time::timeout(DEADLINE, stream.read_u8()).await.unwrap()
        && byte != b'\n'
    {
        text.push(byte.into());
    }
    text
}

/// Connects, and gives the connection with its greeting, which is empty if the gateway closes it.
async fn greeted(gateway: &Gateway) -> (TcpStream, String) {
    let mut stream = connect_from(1, gateway.address).await;
    let greeting = line(&mut stream).await;
    (stream, greeting)
}

async fn assert_echoes(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
    stream.write_all(b"again\n").await.unwrap();
    assert_eq!(line(stream).await, "again");
}

fn tls_client(ca: &Authority) -> Arc<rustls::ClientConfig> {
    let config =
        rustls::ClientConfig::builder_with_provider(evenkeel_config::crypto_provider().into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(ca.roots());
    config.with_no_client_auth().into()
}

/// Gives the connection if its other end proves `name` to a client that trusts `ca`.
async fn connect_tls(
    to: SocketAddr,
    ca: &Authority,
    name: &'static str,
) -> Option<tokio_rustls::client::TlsStream<TcpStream>> {
    let connector = tokio_rustls::TlsConnector::from(tls_client(ca));
    connector.connect(name.try_into().unwrap(), connect_from(1, to).await).await.ok()
}

/// A [`greeter`] behind TLS, with the certificate that was issued as `stem`.
async fn tls_greeter(site: &Site, stem: &'static str) -> SocketAddr {
    let acceptor = tls_acceptor(site, stem, b"own");
    serve_raw(move |socket| {
        let accept = acceptor.accept(socket);
        async move {
            if let Ok(stream) = accept.await {
                greet_and_echo(stream, stem).await;
            }
        }
    })
    .await
}
