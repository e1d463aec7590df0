//! A small request of the gateway's own to a backend: a health check or a poll.

use std::sync::LazyLock;

use bytes::Bytes;
use evenkeel_config::{Address, Protocol};
use http::header::{CONNECTION, HOST, USER_AGENT};
use http::{HeaderMap, HeaderValue, Uri};
use pingora_core::connectors::http::Connector;
use pingora_core::protocols::http::client::HttpSession;
use pingora_core::{Error, Result};
use pingora_http::RequestHeader;

use super::transport::{self, Transport};

/// How much of a response's body is read.
const MAX_BODY_BYTES: usize = 64 << 10;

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

pub struct ProbeResponse {
    pub status: u16,
    /// The headers, and over HTTP/2 the trailers too.
    pub fields: HeaderMap,
    pub body: Vec<u8>,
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
        if self.transport.protocol == Protocol::Http2 {
            // Pingora would fill in `https`, which some servers refuse on a plain connection.
            let scheme = if self.transport.tls.is_some() { "https" } else { "http" };
            let uri = Uri::builder()
                .scheme(scheme)
                .authority(host)
                .path_and_query(self.request.raw_path());
            self.request.set_uri(uri.build().map_err(|_| Error::new_str("invalid host or path"))?);
        } else {
            self.request.insert_header(HOST, host)?;
            self.request.insert_header(CONNECTION, "close")?;
        }
        let (mut session, _) =
            CONNECTOR.get_http_session(&self.transport.peer(self.address)?).await?;
        if let HttpSession::H2(stream) = &mut session {
            stream.write_request_header(Box::new(self.request), self.body.is_empty())?;
        } else {
            session.write_request_header(Box::new(self.request)).await?;
        }
        if !self.body.is_empty() {
            session.write_request_body(self.body, true).await?;
        }
        session.finish_request_body().await?;
        read_response(session).await
    }
}

async fn read_response(mut session: HttpSession) -> Result<ProbeResponse> {
    let mut response = loop {
        session.read_response_header().await?;
        let head = session.response_header().ok_or_else(|| Error::new_str("no response"))?;
        if !head.status.is_informational() || head.status == 101 {
            break ProbeResponse {
                status: head.status.as_u16(),
                fields: head.headers.clone(),
                body: Vec::new(),
            };
        }
    };
    while let Some(chunk) = session.read_response_body().await? {
        response.body.extend_from_slice(&chunk);
        if response.body.len() >= MAX_BODY_BYTES {
            return Ok(response);
        }
    }
    if let HttpSession::H2(stream) = &mut session {
        response.fields.extend(stream.read_trailers().await?.unwrap_or_default());
    }
    Ok(response)
}
