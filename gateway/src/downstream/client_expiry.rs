//! Ends what a client's certificate allows when that certificate expires.
//!
//! rustls verifies a certificate only in a full handshake, and gives a resumed session new tickets, so a
//! client that keeps resuming would be let in for ever. Each stored session therefore carries its
//! certificate's expiry. An expired session is treated as unknown, which leads to a full handshake, in
//! which the client can show a renewed certificate. A session is also tied to the revocation lists that its
//! certificate was checked against, and is treated as unknown once those have changed or expired.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use evenkeel_config::{RevocationLists, expiry_of};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ProducesTickets, StoresServerSessions};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

/// How often a wait looks at the wall clock, which can be set while a timer runs.
const CLOCK_CHECK_SECONDS: i64 = 60;

/// The last second in which a client's chain of certificates is valid, in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientExpiry(i64);

tokio::task_local! {
    /// The earliest expiry that the present handshake has met. rustls gives its verifier and its session
    /// stores no state for each connection, and its encoding of a session is private.
    static HANDSHAKE_EXPIRY: Cell<ClientExpiry>;
    /// The listener's revocation lists when the present handshake began.
    static HANDSHAKE_LISTS: Option<RevocationLists>;
}

impl ClientExpiry {
    /// The expiry of a client that has shown no certificate.
    pub const NEVER: Self = Self(i64::MAX);

    /// Runs a handshake, and gives its result with the expiry of the client's certificate.
    pub(super) async fn of_handshake<T>(
        lists: Option<RevocationLists>,
        handshake: impl Future<Output = T>,
    ) -> (T, Self) {
        let observed = async { (handshake.await, HANDSHAKE_EXPIRY.with(Cell::get)) };
        HANDSHAKE_LISTS.scope(lists, HANDSHAKE_EXPIRY.scope(Cell::new(Self::NEVER), observed)).await
    }

    pub fn has_passed(self) -> bool {
        Utc::now().timestamp() > self.0
    }

    /// Returns once the certificate has expired.
    pub async fn passed(self) {
        while !self.has_passed() {
            let left = self.0.saturating_sub(Utc::now().timestamp()).clamp(1, CLOCK_CHECK_SECONDS);
            tokio::time::sleep(Duration::from_secs(left.unsigned_abs())).await;
        }
    }

    /// Makes the present handshake's session end no later than this. Gives `None` outside a handshake.
    fn limit_handshake(self) -> Option<()> {
        HANDSHAKE_EXPIRY.try_with(|expiry| expiry.set(expiry.get().min(self))).ok()
    }
}

/// What identifies the present handshake's revocation lists. `None` if one of them has expired.
fn lists_digest() -> Option<[u8; 32]> {
    let digest = |lists: &Option<RevocationLists>| match lists {
        Some(lists) => (Utc::now().timestamp() < lists.expires).then_some(lists.digest),
        None => Some([0; 32]),
    };
    HANDSHAKE_LISTS.try_with(digest).ok()?
}

/// Adds the present handshake's lists and expiry to an encoded session.
fn with_expiry(session: &[u8]) -> Option<Vec<u8>> {
    let ClientExpiry(seconds) = HANDSHAKE_EXPIRY.try_with(Cell::get).ok()?;
    Some([session, &lists_digest()?, &seconds.to_be_bytes()].concat())
}

/// Undoes [`with_expiry`], unless the expiry has passed or the lists differ. The present handshake inherits the expiry.
fn unless_expired(mut stored: Vec<u8>) -> Option<Vec<u8>> {
    let (session, seconds) = stored.split_last_chunk()?;
    let session = session.strip_suffix(&lists_digest()?)?;
    let expiry = ClientExpiry(i64::from_be_bytes(*seconds));
    if expiry.has_passed() {
        return None;
    }
    expiry.limit_handshake()?;
    stored.truncate(session.len());
    Some(stored)
}

/// A verifier, a ticketer or a session cache that takes part in the rule. A listener needs all three.
#[derive(Debug)]
pub(super) struct Expiring<T: ?Sized>(pub Arc<T>);

impl ProducesTickets for Expiring<dyn ProducesTickets> {
    fn enabled(&self) -> bool {
        self.0.enabled()
    }

    fn lifetime(&self) -> u32 {
        self.0.lifetime()
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        self.0.encrypt(&with_expiry(session)?)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        unless_expired(self.0.decrypt(ticket)?)
    }
}

impl StoresServerSessions for Expiring<dyn StoresServerSessions> {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        with_expiry(&session).is_some_and(|stored| self.0.put(id, stored))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        unless_expired(self.0.get(id)?)
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        unless_expired(self.0.take(id)?)
    }

    fn can_cache(&self) -> bool {
        self.0.can_cache()
    }
}

impl ClientCertVerifier for Expiring<dyn ClientCertVerifier> {
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let lists = HANDSHAKE_LISTS.try_with(Clone::clone);
        let verified = match lists.map_err(|error| Error::General(error.to_string()))? {
            Some(lists) => lists.verify(leaf, intermediates, now)?,
            None => self.0.verify_client_cert(leaf, intermediates, now)?,
        };
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        // An intermediate that has expired already is not on the path that was verified.
        let of_intermediates =
            intermediates.iter().filter_map(|der| expiry_of(der)).filter(|&expiry| expiry >= now);
        let earliest = of_intermediates.fold(expiry_of(leaf).unwrap_or(now), i64::min);
        ClientExpiry(earliest).limit_handshake();
        Ok(verified)
    }

    fn offer_client_auth(&self) -> bool {
        self.0.offer_client_auth()
    }

    fn client_auth_mandatory(&self) -> bool {
        self.0.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
