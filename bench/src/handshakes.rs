//! Load in which every request has a new connection and a full TLS handshake. wrk resumes sessions.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustls::client::Resumption;
use rustls::crypto::SupportedKxGroup;
use rustls::crypto::aws_lc_rs::kx_group::{SECP256R1, SECP384R1, X25519, X25519MLKEM768};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};

use crate::certificate;
use crate::load::report_line;

const CLIENTS: usize = 16;

/// The key exchange groups that a client offers.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Offer {
    /// This leaves a server no choice.
    X25519,
    /// Chromium's groups, with key shares for the first two.
    Browser,
    /// Those of OpenSSL 3.0's groups that rustls has, with a key share for the first.
    Openssl3,
}

impl Offer {
    pub fn groups(self) -> Vec<&'static dyn SupportedKxGroup> {
        match self {
            Self::X25519 => vec![X25519],
            Self::Browser => vec![X25519MLKEM768, X25519, SECP256R1, SECP384R1],
            Self::Openssl3 => vec![X25519, SECP256R1, SECP384R1],
        }
    }

    fn client(self, certificate: &Path) -> anyhow::Result<Arc<ClientConfig>> {
        let mut config = certificate::client(certificate, self.groups())?;
        config.resumption = Resumption::disabled();
        Ok(Arc::new(config))
    }
}

#[derive(clap::Args)]
pub struct Handshakes {
    address: SocketAddr,
    seconds: u64,
    offer: Offer,
    /// The server's own, for `localhost`.
    certificate: PathBuf,
}

impl Handshakes {
    pub fn run(&self) -> anyhow::Result<()> {
        let (config, start) = (self.offer.client(&self.certificate)?, Instant::now());
        let client = || {
            let times = std::iter::repeat_with(Instant::now);
            let times = times.take_while(|&now| (now - start).as_secs() < self.seconds);
            let timed = |now: Instant| {
                get(self.address, &config).ok().map(|_| now.elapsed().as_micros() as u64)
            };
            times.map(timed).collect::<Vec<_>>()
        };
        let outcomes: Vec<Option<u64>> = std::thread::scope(|scope| {
            let threads = [(); CLIENTS].map(|()| scope.spawn(client));
            threads.into_iter().flat_map(|thread| thread.join().unwrap_or_default()).collect()
        });
        let micros: Vec<u64> = outcomes.iter().copied().flatten().collect();
        let errors = (outcomes.len() - micros.len()) as u64;
        println!("{}", report_line(micros, errors, start.elapsed()).context("all failed")?);
        Ok(())
    }
}

/// Names the group that the server chooses from `offer`, and says if that takes a second hello.
pub fn group(address: SocketAddr, certificate: &Path, offer: Offer) -> anyhow::Result<String> {
    let connection = get(address, &offer.client(certificate)?)?;
    let group = connection.negotiated_key_exchange_group().context("no key exchange")?.name();
    let is_retried = connection.handshake_kind() == Some(HandshakeKind::FullWithHelloRetryRequest);
    Ok(format!("{group:?}{}", if is_retried { ", in two round trips" } else { "" }))
}

fn get(address: SocketAddr, config: &Arc<ClientConfig>) -> anyhow::Result<ClientConnection> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(Duration::from_secs(10)))?;
    let connection = ClientConnection::new(config.clone(), "localhost".try_into()?)?;
    let (mut stream, mut answer) = (StreamOwned::new(connection, socket), Vec::new());
    stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    // A close with no TLS alert is an error here, but the answer is whole.
    let _ = stream.read_to_end(&mut answer);
    ensure!(answer.starts_with(b"HTTP/1.1 200") && answer.ends_with(b"ok"));
    Ok(stream.conn)
}
