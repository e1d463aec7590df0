//! TLS toward backends, without Pingora. It accepts and refuses the same backends as Pingora's connector,
//! which health checks use too, and fails with the same errors.

mod client_config;
mod read_ahead;
mod sessions;

use std::io::{ErrorKind, Read};

use evenkeel_config::{Address, BackendTls, Protocol};
use pingora_core::ErrorType::TLSHandshakeFailure;
use pingora_core::{Error, OrErr, Result};
use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

pub use self::client_config::{build as tls_client_config, load_system_roots};
use self::read_ahead::ReadAhead;
pub use self::sessions::forget_other_sessions;
use super::socket::{self, ReadyBytes, Socket};
use super::transport::server_name;

pub type TlsStream = tokio_rustls::client::TlsStream<ReadAhead>;

/// An idle connection that has more than this many reads of TLS's own messages waiting is given up.
const MAX_IDLE_READS: usize = 16;

pub async fn handshake(
    socket: Socket,
    backend: Address,
    settings: &BackendTls,
    protocol: Option<Protocol>,
) -> Result<Box<TlsStream>> {
    let connector = TlsConnector::from(sessions::config_for(backend, settings)?);
    let mut name = server_name(settings, backend);
    if !settings.insecure_skip_verify {
        name = with_hyphens_in_subdomain(name);
    }
    let parsed = ServerName::try_from(name.clone())
        .or_err_with(TLSHandshakeFailure, || format!("invalid TLS server name: {name}"))?;
    let alpn = match protocol {
        Some(Protocol::Http1) => vec!["http/1.1".into()],
        Some(Protocol::Http2) => vec!["h2".into()],
        None => Vec::new(),
    };
    let connect = connector.with_alpn(alpn).connect(parsed, ReadAhead::new(socket));
    connect.await.map(Box::new).map_err(|error| {
        let cause = Error::because(TLSHandshakeFailure, "tls connect error", error);
        Error::explain(TLSHandshakeFailure, format!("TLS connect() failed: {cause}, SNI: {name}"))
    })
}

/// Turns `a_b.example.com` into `a-b.example.com`, as Pingora does before it verifies a name.
fn with_hyphens_in_subdomain(name: String) -> String {
    match name.split_once('.') {
        Some((first, rest)) if first.contains('_') && rest.contains('.') => {
            format!("{}.{rest}", first.replace('_', "-"))
        }
        _ => name,
    }
}

/// Whether the backend has neither closed this idle connection nor sent data on it.
pub fn is_quiet(stream: &mut TlsStream) -> bool {
    let (io, session) = stream.get_mut();
    io.drained_socket().is_some_and(|socket| has_no_data(session, &mut ReadyBytes(socket)))
}

/// Moves an idle connection from another thread to this one, unless it turns out not to be quiet.
pub fn adopt(mut stream: Box<TlsStream>) -> Option<Box<TlsStream>> {
    let (io, session) = stream.get_mut();
    let socket = socket::adopt(io.take_socket()?, |socket| has_no_data(session, socket))?;
    *io = ReadAhead::new(socket);
    Some(stream)
}

/// Takes in TLS's own messages, such as session tickets, and says whether nothing else has come.
fn has_no_data(session: &mut ClientConnection, socket: &mut dyn Read) -> bool {
    for _ in 0..MAX_IDLE_READS {
        // A session wants no read while it holds data, or after the backend's close_notify.
        if session.process_new_packets().is_err() || !session.wants_read() {
            return false;
        }
        match session.read_tls(socket) {
            Ok(0) => return false,
            Ok(_) => {}
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
    }
    false
}
