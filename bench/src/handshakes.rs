//! Load in which every request has a new connection and a full TLS handshake. wrk resumes sessions.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::kx_group;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::load::report_line;

const CLIENTS: usize = 16;

#[derive(clap::Args)]
pub struct Handshakes {
    address: SocketAddr,
    seconds: u64,
    /// The server's own, for `localhost`.
    certificate: PathBuf,
}

impl Handshakes {
    pub fn run(&self) -> anyhow::Result<()> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.certificate)?)?;
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        // In the order of browsers and OpenSSL.
        let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
        let provider = Arc::new(CryptoProvider { kx_groups, ..provider });
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.resumption = Resumption::disabled();
        let (config, start) = (Arc::new(config), Instant::now());
        let client = || {
            let times = std::iter::repeat_with(Instant::now);
            let times = times.take_while(|&now| (now - start).as_secs() < self.seconds);
            let timed =
                |now: Instant| self.get(&config).ok().map(|()| now.elapsed().as_micros() as u64);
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

    fn get(&self, config: &Arc<ClientConfig>) -> anyhow::Result<()> {
        let socket = TcpStream::connect(self.address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        let connection = ClientConnection::new(config.clone(), "localhost".try_into()?)?;
        let (mut stream, mut answer) = (StreamOwned::new(connection, socket), Vec::new());
        stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        // A close with no TLS alert is an error here, but the answer is whole.
        let _ = stream.read_to_end(&mut answer);
        ensure!(answer.starts_with(b"HTTP/1.1 200") && answer.ends_with(b"ok"));
        Ok(())
    }
}
