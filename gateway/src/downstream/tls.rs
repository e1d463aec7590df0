//! TLS toward clients.

use std::io;
use std::sync::Arc;

use evenkeel_config::{ClientAuth, ListenerTls, RevocationLists, TlsVersion, crypto_provider};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{
    ProducesTickets, ServerSessionMemoryCache, StoresServerSessions, WebPkiClientVerifier,
};
use rustls::version::{TLS12, TLS13};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::{StartHandshake, TlsStream};

use super::client_expiry::{ClientExpiry, Expiring};
use super::hello::Hello;
use super::lenient_verifier::LenientVerifier;
use super::shared_tickets::SharedTickets;
use crate::certificates::{
    ACME_PROTOCOL, Acme, Challenges, ListenerCertificates, Revocations, TicketFile,
};

/// For TLS 1.2 clients that take no ticket; rustls's default.
const SESSIONS: usize = 256;
/// The most that rustls takes for one handshake message.
const MAX_HELLO_BYTES: usize = 64 << 10;

/// What a listener needs to resume sessions. It outlives reloads.
#[derive(Clone)]
struct Resumption {
    /// For a listener without a shared secret. rustls rotates these keys every six hours.
    own_tickets: Arc<dyn ProducesTickets>,
    sessions: Arc<dyn StoresServerSessions>,
}

impl Resumption {
    fn new() -> Result<Self, rustls::Error> {
        let own_tickets = rustls::crypto::aws_lc_rs::Ticketer::new()?;
        Ok(Self { own_tickets, sessions: ServerSessionMemoryCache::new(SESSIONS) })
    }

    /// Gives the ticketer and the session cache for a listener with these settings.
    fn stores(
        &self,
        tls: &ListenerTls,
        ticket_file: Option<&Arc<TicketFile>>,
    ) -> (Arc<dyn ProducesTickets>, Arc<dyn StoresServerSessions>) {
        let tickets: Arc<dyn ProducesTickets> = match ticket_file {
            Some(file) => Arc::new(SharedTickets::new(file, tls)),
            None => self.own_tickets.clone(),
        };
        if tls.client_roots.is_none() {
            return (tickets, self.sessions.clone());
        }
        (Arc::new(Expiring(tickets)), Arc::new(Expiring(self.sessions.clone())))
    }
}

/// Performs a listener's handshakes.
#[derive(Clone)]
pub struct Handshaker {
    acceptor: TlsAcceptor,
    revocations: Option<Arc<Revocations>>,
    /// `None` unless the listener has names in `acme`.
    challenges: Option<Arc<Challenges>>,
    /// With `client_auth: unverified`, the verifier that a client's chain must pass after the handshake.
    later_verifier: Option<Arc<dyn ClientCertVerifier>>,
}

impl Handshaker {
    fn lists(&self) -> Option<RevocationLists> {
        self.revocations.as_ref().map(|own| own.lists())
    }

    /// Gives the client's chain if it is valid, and lowers the handshake's `expiry` to the chain's. A resumed session
    /// keeps its chain, valid or not.
    pub async fn valid_chain<'s>(
        &self,
        session: &'s rustls::ServerConnection,
        expiry: &mut ClientExpiry,
    ) -> Option<&'s [CertificateDer<'static>]> {
        let chain = session.peer_certificates()?;
        if let Some(verifier) = &self.later_verifier {
            let (leaf, intermediates) = chain.split_first()?;
            let verify =
                async { verifier.verify_client_cert(leaf, intermediates, UnixTime::now()) };
            let (verified, of_chain) = ClientExpiry::of_handshake(self.lists(), verify).await;
            verified.ok()?;
            *expiry = of_chain.min(*expiry);
        }
        Some(chain)
    }

    /// Gives the connection, and when the certificate that let its client in expires.
    pub async fn accept(
        &self,
        socket: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, ClientExpiry)> {
        let (stream, expiry) =
            ClientExpiry::of_handshake(self.lists(), self.acceptor.accept(socket)).await;
        Ok((stream?, expiry))
    }

    /// Does the same, and goes on from `hello` if that has been read already.
    pub async fn accept_after(
        &self,
        hello: Option<Hello>,
        socket: TcpStream,
    ) -> io::Result<(TlsStream<TcpStream>, ClientExpiry)> {
        let mut config = self.acceptor.config().clone();
        let offers_only_acme = config.alpn_protocols == [ACME_PROTOCOL];
        let hello = match hello {
            Some(hello) => hello,
            None if self.challenges.is_some() => Hello::read(&socket, MAX_HELLO_BYTES).await?,
            None => return self.accept(socket).await,
        };
        let accepted = hello.parsed.map_err(|(error, mut alert)| {
            let mut bytes = Vec::new();
            let _ = alert.write_all(&mut bytes).and_then(|()| socket.try_write(&bytes));
            io::Error::new(io::ErrorKind::InvalidData, error)
        })?;
        let is_from_ca = accepted.client_hello().alpn().into_iter().flatten().eq([ACME_PROTOCOL]);
        if is_from_ca && let Some(refresh) = self.challenges.as_ref().and_then(Challenges::refresh)
        {
            refresh.await;
        }
        // rustls refuses a client that shares none of the listener's protocols, and a TCP listener takes any.
        if offers_only_acme && !is_from_ca {
            Arc::make_mut(&mut config).alpn_protocols.clear();
        }
        let handshake =
            async { StartHandshake::from_parts(accepted, socket).into_stream(config).await };
        let (stream, expiry) = ClientExpiry::of_handshake(self.lists(), handshake).await;
        Ok((stream?, expiry))
    }
}

/// One listener's TLS under one configuration.
pub struct Tls {
    pub acceptor: Handshaker,
    pub certificates: Arc<ListenerCertificates>,
    /// Differs when other clients would be let in.
    pub admission: u64,
    resumption: Resumption,
}

impl Tls {
    /// Sessions from `previous` can be resumed unless it let other clients in, since a resumed one shows no
    /// certificate. With a `ticket_file`, so can those from other processes that let the same clients in.
    pub fn new(
        tls: &ListenerTls,
        protocols: &[&[u8]],
        previous: Option<&Self>,
        acme: &Arc<Acme>,
        ticket_file: Option<&Arc<TicketFile>>,
    ) -> anyhow::Result<Self> {
        let kept = previous.filter(|previous| previous.admission == tls.admission);
        let resumption = kept.map_or_else(Resumption::new, |kept| Ok(kept.resumption.clone()))?;
        let revocations = match kept.and_then(|kept| kept.certificates.revocations.clone()) {
            Some(revocations) => {
                revocations.reload();
                Some(revocations)
            }
            None => tls.revocations.as_ref().map(|(file, lists)| Revocations::new(file, lists)),
        };
        let provider = Arc::new(crypto_provider());
        let certificates = Arc::new(ListenerCertificates::new(tls, acme, revocations.clone()));
        let verifier: Arc<dyn ClientCertVerifier> = match &tls.client_roots {
            Some(roots) => {
                let builder =
                    WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
                let builder = if tls.client_auth == Some(ClientAuth::Optional) {
                    builder.allow_unauthenticated()
                } else {
                    builder
                };
                Arc::new(Expiring(builder.build()?))
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let later_verifier =
            (tls.client_auth == Some(ClientAuth::Unverified)).then(|| verifier.clone());
        let verifier: Arc<dyn ClientCertVerifier> = match later_verifier {
            Some(_) => Arc::new(LenientVerifier(verifier)),
            None => verifier,
        };
        let versions =
            if tls.min_version == TlsVersion::V1_3 { &[&TLS13][..] } else { &[&TLS13, &TLS12] };
        let mut config = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(certificates.clone());
        let for_acme = (!tls.acme.is_empty()).then_some(ACME_PROTOCOL);
        config.alpn_protocols = protocols.iter().copied().chain(for_acme).map(Vec::from).collect();
        (config.ticketer, config.session_storage) = resumption.stores(tls, ticket_file);
        let challenges = for_acme.map(|_| acme.challenges.clone());
        Ok(Self {
            acceptor: Handshaker {
                acceptor: Arc::new(config).into(),
                revocations,
                challenges,
                later_verifier,
            },
            certificates,
            admission: tls.admission,
            resumption,
        })
    }
}
