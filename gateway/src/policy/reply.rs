use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderName, Method};
use pingora_core::Result;
use pingora_http::ResponseHeader;
use pingora_proxy::Session;

use super::request::RequestState;
use super::router::Refusal;

/// An answer of the gateway's own: the status and its name, in plain text. The cause goes to the log.
pub struct Reply {
    status: u16,
    cause: Option<&'static str>,
    header: Option<(HeaderName, Vec<u8>)>,
}

impl From<Refusal> for Reply {
    fn from((status, cause): Refusal) -> Self {
        Self { cause: Some(cause), ..Self::status(status) }
    }
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, cause: None, header: None }
    }

    pub fn with(self, name: HeaderName, value: Vec<u8>) -> Self {
        Self { header: Some((name, value)), ..self }
    }

    pub async fn send(self, session: &mut Session, passage: &mut RequestState) -> Result<()> {
        passage.cause = self.cause.map(Into::into).or(passage.cause.take());
        let mut head = ResponseHeader::build(self.status, Some(3))?;
        let body = format!("{}\n", head.status);
        head.insert_header(CONTENT_TYPE, "text/plain; charset=utf-8")?;
        head.insert_header(CONTENT_LENGTH, body.len())?;
        if let Some((name, value)) = self.header {
            head.insert_header(name, value)?;
        }
        passage.prepare_response(session, &mut head)?;
        let has_body = session.req_header().method != Method::HEAD;
        session.write_response_header(Box::new(head), !has_body).await?;
        if has_body {
            session.write_response_body(Some(body.into()), true).await?;
        }
        Ok(())
    }
}

/// Gives an HTTP/2 client a moment to take an early response. The reset that would follow it at once
/// is legal, but makes curl drop the response. gRPC clients expect that reset.
pub async fn let_upload_end(session: &mut Session) {
    let is_grpc = session.get_header_bytes(CONTENT_TYPE).starts_with(b"application/grpc");
    if session.is_http2()
        && !is_grpc
        && !session.is_body_done()
        && session.response_written().is_some()
    {
        let discard = async { while let Ok(Some(_)) = session.read_request_body().await {} };
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), discard).await;
    }
}
