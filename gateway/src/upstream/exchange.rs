//! The request and the response of a health check or a poll, on Pingora's client sessions.

use bytes::Bytes;
use http::header::HOST;
use http::{HeaderMap, Uri};
use pingora_core::protocols::http::client::HttpSession;
use pingora_core::{Error, Result};
use pingora_http::RequestHeader;

/// How much of a response's body is read.
const MAX_BODY_BYTES: usize = 64 << 10;

pub struct ProbeResponse {
    pub status: u16,
    /// The headers, and over HTTP/2 the trailers too.
    pub fields: HeaderMap,
    pub body: Vec<u8>,
}

/// Gives an HTTP/2 request its scheme and authority. Pingora would fill in `https`, which some servers refuse
/// on a plain connection.
pub fn move_host_to_uri(request: &mut RequestHeader, is_tls: bool) -> Result<()> {
    let host =
        request.remove_header(&HOST).map(|host| host.as_bytes().to_vec()).unwrap_or_default();
    let uri = Uri::builder().scheme(if is_tls { "https" } else { "http" }).authority(host);
    let uri = uri.path_and_query(request.raw_path()).build();
    request.set_uri(uri.map_err(|_| Error::new_str("invalid host or path"))?);
    Ok(())
}

pub async fn exchange(
    session: &mut HttpSession,
    request: RequestHeader,
    body: Bytes,
) -> Result<ProbeResponse> {
    if let HttpSession::H2(stream) = session {
        stream.write_request_header(Box::new(request), body.is_empty())?;
    } else {
        session.write_request_header(Box::new(request)).await?;
    }
    if !body.is_empty() {
        session.write_request_body(body, true).await?;
    }
    session.finish_request_body().await?;
    read_response(session).await
}

async fn read_response(session: &mut HttpSession) -> Result<ProbeResponse> {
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
    if let HttpSession::H2(stream) = session {
        response.fields.extend(stream.read_trailers().await?.unwrap_or_default());
    }
    Ok(response)
}
