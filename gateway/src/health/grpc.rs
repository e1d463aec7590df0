//! The gRPC health checking protocol:
//! <https://github.com/grpc/grpc/blob/master/doc/health-checking.md>.

use std::net::SocketAddr;

use http::header::{CONTENT_TYPE, TE};
use pingora_core::protocols::http::client::HttpSession;
use pingora_core::{Error, Result};
use pingora_http::RequestHeader;
use prost::Message;

use super::probe::{HTTP, MAX_BODY_BYTES, Outcome};
use crate::upstream;

pub(super) const PATH: &str = "/grpc.health.v1.Health/Check";
/// A message follows a byte that says whether it is compressed, and four of length.
const FRAME_HEAD: usize = 5;

#[derive(Message)]
struct CheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct CheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub(super) async fn check(
    address: SocketAddr,
    mut request: RequestHeader,
    service: &str,
) -> Result<Outcome> {
    let mut peer = upstream::plain_peer(address);
    peer.options.set_http_version(2, 2);
    let HttpSession::H2(mut session) = HTTP.get_http_session(&peer).await?.0 else {
        return Err(Error::new_str("does not speak HTTP/2"));
    };
    request.insert_header(CONTENT_TYPE, "application/grpc")?;
    request.insert_header(TE, "trailers")?;
    // Pingora would fill in `https`, which some servers refuse on a plain connection.
    let host = request.remove_header(&http::header::HOST);
    let authority = host.as_ref().map_or(&[][..], |host| host.as_bytes());
    let uri = http::Uri::builder().scheme("http").authority(authority).path_and_query(PATH).build();
    request.set_uri(uri.map_err(|_| Error::new_str("invalid `host`"))?);
    let message = CheckRequest { service: service.to_owned() }.encode_to_vec();
    let frame = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    session.write_request_header(Box::new(request), false)?;
    session.write_request_body(frame.into(), true).await?;

    session.read_response_header().await?;
    let mut body = Vec::new();
    while body.len() < MAX_BODY_BYTES
        && let Some(chunk) = session.read_response_body().await?
    {
        body.extend_from_slice(&chunk);
    }
    let trailers = session.read_trailers().await?;
    // An error may come as headers alone.
    let code = (trailers.as_ref())
        .or(session.response_header().map(|head| &head.headers))
        .and_then(|fields| fields.get("grpc-status")?.to_str().ok()?.parse::<u32>().ok());
    let response = body.get(FRAME_HEAD..).and_then(|message| CheckResponse::decode(message).ok());
    Ok(match (code, response.map(|response| response.status)) {
        (Some(0), Some(1)) => Outcome::Pass,
        (Some(0), Some(2)) => Outcome::Fail("reports NOT_SERVING".into()),
        (Some(0), _) => Outcome::Fail("does not report SERVING".into()),
        (Some(5), _) => Outcome::Fail("does not know the service (gRPC status 5)".into()),
        (Some(12), _) => Outcome::Fail("has no health service (gRPC status 12)".into()),
        (Some(code), _) => Outcome::Fail(format!("answered gRPC status {code}")),
        (None, _) => Outcome::Fail("the answer is not gRPC".into()),
    })
}
