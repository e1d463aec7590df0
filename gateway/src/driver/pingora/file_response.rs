//! Sending a file.

use evenkeel_policy::{Compressor, Reply};
use http::Version;
use http::header::TRANSFER_ENCODING;
use http_body_util::BodyExt;
use pingora_core::{ErrorType, OrErr, Result};
use pingora_proxy::Session;
use tower_http::services::fs::ServeFileSystemResponseBody;

use super::context::Context;
use super::heads;

pub async fn send(
    session: &mut Session,
    context: &mut Context,
    reply: Reply,
    mut body: ServeFileSystemResponseBody,
) -> Result<()> {
    let Some(state) = &context.state else { return Ok(()) };
    let (mut head, request, mut compressor) =
        (heads::of_reply(state, &reply)?, session.req_header(), None);
    if let Some(edits) =
        state.compression_edits(&request.headers, reply.status.as_u16(), &head.headers)
    {
        heads::edit_response(&mut head, &edits)?;
        compressor = edits.compresses.then(Compressor::new);
        if edits.compresses && request.version == Version::HTTP_11 {
            head.insert_header(TRANSFER_ENCODING, "chunked")?;
        }
    }
    context.prepare_connection(session, &head);
    session.write_response_header(Box::new(head), false).await?;
    context.note_outcome(session);
    while let Some(frame) = body.frame().await {
        let piece = frame.or_err(ErrorType::FileReadError, "")?.into_data().unwrap_or_default();
        let piece = compressor.as_mut().map_or(piece.clone(), |gzip| gzip.compress(&piece, false));
        if !piece.is_empty() {
            session.write_response_body(Some(piece), false).await?;
        }
    }
    session.write_response_body(compressor.map(|mut gzip| gzip.compress(&[], true)), true).await
}
