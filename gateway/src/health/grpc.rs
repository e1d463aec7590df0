//! The gRPC health checking protocol:
//! <https://github.com/grpc/grpc/blob/master/doc/health-checking.md>.

use evenkeel_config::Address;
use http::header::{CONTENT_TYPE, TE};
use pingora_core::Result;
use prost::Message;

use super::verdict::ProbeResult;
use crate::upstream::{ProbeRequest, ProbeResponse};

const PATH: &str = "/grpc.health.v1.Health/Check";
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

pub(super) fn request(address: Address, service: &str) -> Result<ProbeRequest<'static>> {
    let mut request = ProbeRequest::get(address, PATH)?;
    request.request.set_method(http::Method::POST);
    request.request.insert_header(CONTENT_TYPE, "application/grpc")?;
    request.request.insert_header(TE, "trailers")?;
    let message = CheckRequest { service: service.to_owned() }.encode_to_vec();
    request.body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat().into();
    Ok(request)
}

pub(super) fn judge(response: &ProbeResponse) -> ProbeResult {
    let code =
        response.fields.get("grpc-status").and_then(|code| code.to_str().ok()?.parse::<u32>().ok());
    let response =
        response.body.get(FRAME_HEAD..).and_then(|message| CheckResponse::decode(message).ok());
    match (code, response.map(|response| response.status)) {
        (Some(0), Some(1)) => ProbeResult::Pass,
        (Some(0), Some(2)) => ProbeResult::Fail("reports NOT_SERVING".into()),
        (Some(0), _) => ProbeResult::Fail("does not report SERVING".into()),
        (Some(5), _) => ProbeResult::Fail("does not know the service (gRPC status 5)".into()),
        (Some(12), _) => ProbeResult::Fail("has no health service (gRPC status 12)".into()),
        (Some(code), _) => ProbeResult::Fail(format!("answered gRPC status {code}")),
        (None, _) => ProbeResult::Fail("the answer is not gRPC".into()),
    }
}
