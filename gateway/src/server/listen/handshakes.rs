//! What comes before a connection's own protocol: the PROXY header, the TLS hello and the TLS handshake. They
//! decide whether the connection goes to the routes or to a pool.

use std::io;
use std::net::{IpAddr, SocketAddr};

use bytes::BytesMut;
use evenkeel_config::subject_of;
use evenkeel_policy::{ConnectionEnds, DownstreamPeer, Refusal, TcpClient, TcpDestination};
use rustls::Error::{InvalidCertificate, NoCertificatesPresented};
use rustls::pki_types::CertificateDer;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::client_connection::ClientConnection;
use super::proxy_protocol;
use crate::certificates::{ACME_PROTOCOL, RevocationWatch};
use crate::downstream::{ClientExpiry, Hello, Transport};
use crate::telemetry::connection_refused;

const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A connection after its handshakes.
pub struct Established {
    pub transport: Transport,
    /// The bytes that had to be read to tell where the connection goes.
    pub early: BytesMut,
    pub purpose: Purpose,
    /// Closes the connection when its client's certificate is revoked, unless this is dropped first.
    pub revocation_task: Option<AbortOnDropHandle<()>>,
}

/// What is done with a connection after its handshakes.
pub enum Purpose {
    Http { peer: DownstreamPeer, is_http2: bool, expiry: ClientExpiry },
    Tcp(Box<(TcpClient, TcpDestination)>),
}

impl Established {
    fn for_tcp(
        transport: Transport,
        early: BytesMut,
        client: TcpClient,
        destination: TcpDestination,
    ) -> Self {
        let purpose = Purpose::Tcp(Box::new((client, destination)));
        Self { transport, early, purpose, revocation_task: None }
    }
}

impl ClientConnection {
    /// Gives `None` if the client has left or has been refused.
    pub(super) async fn establish(
        &self,
        mut socket: TcpStream,
        peer: SocketAddr,
    ) -> Option<Established> {
        let (connection, settings) = (&self.guard.connection, &self.settings);
        let mut client = self.tcp_client(&socket, peer);
        if settings.proxy_protocol {
            self.until_first_byte(&socket).await?;
            client.ends = self.read_proxy_header(&mut socket, client.ends).await?;
        }
        self.admit(&client)?;
        let mut hello = None;
        if let Some(pools) = settings.pools.as_ref().filter(|pools| pools.has_passthrough()) {
            self.until_first_byte(&socket).await?;
            let read = Hello::read(&socket, settings.server.max_header_size as usize).await;
            let read =
                read.inspect_err(|error| self.refuse_tls(client.ends.client(), error)).ok()?;
            client.server_name = read.server_name();
            if let Some(destination) = pools.for_server_name(client.server_name.as_deref()) {
                let transport = Transport::Left(socket);
                return Some(Established::for_tcp(transport, read.bytes, client, destination));
            }
            hello = Some(read);
        }
        let destination = match settings.serves_http {
            true => None,
            false => Some(self.tcp_destination(&client)?),
        };

        let (mut early, mut expiry) = (BytesMut::new(), ClientExpiry::NEVER);
        let mut revocation_task = None;
        let (transport, is_http2) = if let Some(tls) = &settings.tls {
            if hello.is_none() {
                self.until_first_byte(&socket).await?;
            }
            let watch = tls.certificates.revocations.as_ref().map(|own| own.watch());
            let accepted = tls.acceptor.accept_after(hello, socket).await;
            let stream;
            (stream, expiry) =
                accepted.inspect_err(|error| self.refuse_tls(client.ends.client(), error)).ok()?;
            let session = stream.get_ref().1;
            // A CA that validates a name needs only the handshake.
            if session.alpn_protocol() == Some(ACME_PROTOCOL) {
                return None;
            }
            let chain = tls.acceptor.valid_chain(session, &mut expiry).await;
            client.subject = chain.and_then(|chain| subject_of(chain.first()?));
            if let Some((watch, chain)) = watch.zip(chain) {
                revocation_task = Some(self.close_when_revoked(client.ends.client(), chain, watch));
            }
            client.server_name = session.server_name().map(str::to_owned);
            let is_http2 = session.alpn_protocol() == Some(b"h2");
            (Transport::Right(Box::new(stream)), is_http2)
        } else {
            early = hello.map_or(early, |hello| hello.bytes);
            // Reads only as far as the bytes match, so a short HTTP/1 request is not kept waiting.
            while settings.h2c && early.len() < H2_PREFACE.len() && H2_PREFACE.starts_with(&early) {
                socket.read_buf(&mut early).await.ok().filter(|&bytes| bytes > 0)?;
                connection.head_has_begun();
            }
            (Transport::Left(socket), early.starts_with(H2_PREFACE))
        };
        if let Some(destination) = destination {
            let established = Established::for_tcp(transport, early, client, destination);
            return Some(Established { revocation_task, ..established });
        }
        connection.established();
        let port = self.address.port();
        let mut peer = DownstreamPeer::new(client.ends, settings.tls.is_some(), settings.id, port);
        peer.subject = client.subject.map(Into::into);
        peer.server_name = client.server_name.map(Into::into);
        let purpose = Purpose::Http { peer, is_http2, expiry };
        Some(Established { transport, early, purpose, revocation_task })
    }

    /// The connection is closed at once, since a drain would leave a revoked client its tunnels and its streams.
    fn close_when_revoked(
        &self,
        peer: IpAddr,
        chain: &[CertificateDer<'static>],
        watch: RevocationWatch,
    ) -> AbortOnDropHandle<()> {
        let connection = self.guard.connection.clone();
        let refusal = watch.until_refused(chain.to_vec());
        AbortOnDropHandle::new(tokio::spawn(async move {
            let error = refusal.await;
            connection_refused(peer, &format!("`crl` no longer lets it in: {error}"));
            connection.eviction.notify_one();
        }))
    }

    /// Describes a client before any handshake. A listener on every interface must ask the kernel for the
    /// address that the client has connected to, and does so only if a PROXY header may need it.
    pub(super) fn tcp_client(&self, socket: &TcpStream, peer: SocketAddr) -> TcpClient {
        let must_ask = self.settings.sends_proxy_headers && self.address.ip().is_unspecified();
        let local = must_ask.then(|| socket.local_addr().ok()).flatten();
        TcpClient {
            ends: ConnectionEnds::new(peer, local.unwrap_or(self.address)),
            listener: self.address,
            server_name: None,
            subject: None,
        }
    }

    /// Gives `None`, and records the refusal, if the listener's `allow` or `deny` keeps the client out.
    pub(super) fn admit(&self, client: &TcpClient) -> Option<()> {
        let Some(pools) = &self.settings.pools else { return Some(()) };
        self.unless_refused(client, pools.admit(client.ends.client()))
    }

    /// Gives the pool of the listener's `tcp`, or records why the client may not have it.
    pub(super) fn tcp_destination(&self, client: &TcpClient) -> Option<TcpDestination> {
        self.unless_refused(client, self.settings.pools.as_ref()?.for_others(client.ends.client()))
    }

    fn unless_refused<T>(&self, client: &TcpClient, verdict: Result<T, Refusal>) -> Option<T> {
        let record = |&refusal: &Refusal| {
            let generation = self.pipeline.shared.generation();
            generation.policy.refuse_connection(client, refusal, Instant::now());
        };
        verdict.inspect_err(record).ok()
    }

    /// Gives `None` for a client that leaves without a word, as a TCP health check does. That is no refusal.
    async fn until_first_byte(&self, socket: &TcpStream) -> Option<()> {
        socket.peek(&mut [0]).await.ok().filter(|&bytes| bytes > 0)?;
        self.guard.connection.head_has_begun();
        Some(())
    }

    /// Gives the ends that the header names, or the socket's own `ends` if it names none.
    async fn read_proxy_header(
        &self,
        socket: &mut TcpStream,
        ends: ConnectionEnds,
    ) -> Option<ConnectionEnds> {
        let named = if self.settings.trusted_proxies.contains(ends.client()) {
            proxy_protocol::read(socket).await
        } else {
            Err("it is not in trusted_proxies")
        };
        let refuse = |why: &&str| {
            self.pipeline.shared.counters.refusals.count(Refusal::ProxyProtocol);
            connection_refused(ends.client(), why);
        };
        Some(named.inspect_err(refuse).ok()?.unwrap_or(ends))
    }

    fn refuse_tls(&self, peer: IpAddr, error: &io::Error) {
        self.pipeline.shared.counters.refusals.count(Refusal::Tls);
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(InvalidCertificate(_) | NoCertificatesPresented) => {
                connection_refused(peer, &format!("`client_ca` does not let it in: {error}"));
            }
            _ => tracing::debug!(%peer, "TLS failed: {error}"),
        }
    }
}
