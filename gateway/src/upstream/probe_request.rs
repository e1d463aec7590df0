//! A small request of the gateway's own to a backend: a health check or a poll.

use std::sync::LazyLock;

use bytes::Bytes;
use evenkeel_config::Address;
use http::HeaderValue;
use http::header::{CONNECTION, HOST, USER_AGENT};
use pingora_core::Result;
use pingora_core::connectors::http::Connector;
use pingora_http::RequestHeader;

use super::exchange::{ProbeResponse, exchange, move_host_to_uri};
use super::failures::http2_not_agreed;
use super::transport::{self, Transport};

/// Nothing is ever released to its pool, so each request has a new connection.
pub(super) static CONNECTOR: LazyLock<Connector> = LazyLock::new(|| Connector::new(None));

pub struct ProbeRequest<'a> {
    pub address: Address,
    pub transport: Transport<'a>,
    /// Default: the address.
    pub host: Option<&'a HeaderValue>,
    pub request: RequestHeader,
    pub body: Bytes,
}

impl ProbeRequest<'_> {
    pub fn get(address: Address, path: &str) -> Result<Self> {
        let request = RequestHeader::build("GET", path.as_bytes(), None)?;
        Ok(Self { address, transport: Transport::PLAIN, host: None, request, body: Bytes::new() })
    }

    /// Has no timeout of its own.
    pub async fn send(mut self) -> Result<ProbeResponse> {
        let host = self
            .host
            .map_or_else(|| self.address.authority().into(), |host| host.as_bytes().to_vec());
        self.request.insert_header(USER_AGENT, transport::USER_AGENT)?;
        self.request.insert_header(HOST, host)?;
        if self.transport.is_http2() {
            move_host_to_uri(&mut self.request, self.transport.tls.is_some())?;
        } else {
            self.request.insert_header(CONNECTION, "close")?;
        }
        let mut peer = self.transport.peer(self.address)?;
        transport::forbid_multiplexing(&mut peer);
        let (mut session, _) = CONNECTOR.get_http_session(&peer).await?;
        // Pingora falls back to HTTP/1 if a TLS backend chooses no protocol, but no request would.
        if self.transport.is_http2() && session.as_http2().is_none() {
            return Err(http2_not_agreed());
        }
        exchange(&mut session, self.request, self.body).await
    }
}
