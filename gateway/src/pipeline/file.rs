//! Sending a file.

use std::future::poll_fn;

use bytes::Bytes;
use evenkeel_policy::{Failure, FailureKind, Framing, Reply, RequestState};

use super::exchange::Exchange;
use super::reply::{NO_FIELDS, own_start};
use crate::batch::after_ready_tasks;
use crate::downstream::Client;
use crate::files::FileBody;

/// A client that reads nothing holds one piece.
const PIECE_BYTES: usize = 64 << 10;

/// Sends the head in `reply`, and the part of `body` that it names. The head leaves with the first piece.
pub async fn send_file(
    exchange: &mut Exchange<'_, impl Client>,
    state: &RequestState,
    reply: &Reply,
    body: &mut FileBody,
) -> Result<(), Failure> {
    let part = reply.file_part().ok_or(Failure::new(FailureKind::Internal, "no file was found"))?;
    let fields = state.reply_fields(reply);
    let mut start = own_start(reply.status, part.length);
    let mut edits = if part.is_precompressed {
        fields.precompressed_edits()
    } else {
        exchange.stage_edits(&mut start, NO_FIELDS, &fields)
    };
    let compressed = match &*exchange.stages {
        [only] => only.coding().and_then(|coding| body.compressed(coding)),
        _ => None,
    };
    if let Some(compressed) = &compressed {
        start.framing = Framing::Length(compressed.len() as u64);
        edits.add("Content-Length", compressed.len().to_string().into_bytes());
    }
    exchange.client.queue_head(start, NO_FIELDS, &edits.after(&fields))?;
    drop(edits);
    match compressed {
        Some(compressed) => send_unfiltered(exchange, &compressed).await,
        None => send_filtered(exchange, body, part.offset, part.length).await,
    }
}

async fn send_unfiltered(
    exchange: &mut Exchange<'_, impl Client>,
    body: &[u8],
) -> Result<(), Failure> {
    let mut pieces = body.chunks(PIECE_BYTES);
    while let Some(piece) = pieces.next() {
        exchange.client.send(piece, pieces.len() == 0, exchange.timer).await?;
    }
    Ok(())
}

/// Sends `left` bytes from `offset` through the stages. What a file has grown by is not sent.
async fn send_filtered(
    exchange: &mut Exchange<'_, impl Client>,
    body: &mut FileBody,
    mut offset: u64,
    mut left: u64,
) -> Result<(), Failure> {
    loop {
        let piece = if left > 0 { read(body, offset, left).await? } else { Bytes::new() };
        offset += piece.len() as u64;
        left -= piece.len() as u64;
        let filtered = exchange.filtered(&piece, left == 0);
        exchange.client.queue_piece(&filtered, left == 0)?;
        // Neither is held during the wait for the client.
        drop(filtered);
        drop(piece);
        // A large file that never has to wait must not keep the thread to itself.
        if left > 0 {
            after_ready_tasks().await;
        }
        poll_fn(|cx| exchange.client.poll_flush(cx, exchange.timer)).await?;
        if left == 0 {
            return Ok(());
        }
    }
}

async fn read(body: &mut FileBody, offset: u64, left: u64) -> Result<Bytes, Failure> {
    match body.read(offset, left.min(PIECE_BYTES as u64) as usize).await {
        Ok(piece) if piece.is_empty() => {
            Err(Failure::new(FailureKind::Internal, "the file has become shorter"))
        }
        read => read.map_err(|error| Failure::io(FailureKind::Internal, &error)),
    }
}
