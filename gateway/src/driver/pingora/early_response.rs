use std::time::Duration;

use http::header::CONTENT_TYPE;
use pingora_core::protocols::http::v2::server::HttpSession;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Gives an HTTP/2 client a moment to take an early response. The reset that would follow it at once
/// is legal, but makes curl drop the response. gRPC clients expect that reset.
pub async fn let_upload_end(stream: &mut HttpSession) {
    if stream.is_body_done() || stream.response_written().is_none() {
        return;
    }
    let kind = stream.req_header().headers.get(CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        let discard = async { while let Ok(Some(_)) = stream.read_body_bytes().await {} };
        let _ = Box::pin(tokio::time::timeout(TIMEOUT, discard)).await;
    }
}
