//! The body of an HTTP/2 client's request.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;

use super::totals::StreamTotals;

const BLOCK_BYTES: usize = 16 << 10;

/// What the pipeline cannot take yet is copied out of `h2`, but still counts against the client's window.
/// Left in `h2`, each frame would keep a whole read buffer alive, and a stalled stream of small
/// frames would spend the connection's budget for them and so end its other streams.
pub struct Http2Body {
    stream: RecvStream,
    /// The bytes that have arrived early, in blocks that are full but for the last.
    unread: VecDeque<BytesMut>,
    has_all_arrived: bool,
    totals: Arc<StreamTotals>,
}

impl Http2Body {
    pub fn new(stream: RecvStream, totals: Arc<StreamTotals>) -> Self {
        Self { stream, unread: VecDeque::new(), has_all_arrived: false, totals }
    }

    /// Whether all of the body has been taken.
    pub fn is_done(&self) -> bool {
        self.has_all_arrived && self.unread.is_empty()
    }

    /// Takes the next piece, and lets the client send as much again. `h2` holds the body to its declared
    /// length. Nobody reads its trailers.
    pub fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, h2::Error>> {
        let piece = match self.unread.pop_front() {
            Some(block) => {
                self.totals.remove_unread(block.len());
                Some(block.freeze())
            }
            None => ready!(self.poll_frame(cx))?,
        };
        // It fails only if the stream has been reset, which the next call will say.
        let _ = self.stream.flow_control().release_capacity(piece.as_ref().map_or(0, Bytes::len));
        Poll::Ready(Ok(piece))
    }

    /// Stores what has arrived, while the pipeline is busy. Returns whether there was anything.
    pub fn store_arrived(&mut self, cx: &mut Context<'_>) -> Result<bool, h2::Error> {
        let mut has_stored = false;
        while let Poll::Ready(Some(frame)) = self.poll_frame(cx)? {
            self.store(&frame);
            has_stored = true;
        }
        Ok(has_stored)
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, h2::Error>> {
        if self.has_all_arrived {
            return Poll::Ready(Ok(None));
        }
        let frame = ready!(self.stream.poll_data(cx)).transpose()?;
        self.has_all_arrived = frame.is_none() || self.stream.is_end_stream();
        Poll::Ready(Ok(frame))
    }

    fn store(&mut self, mut bytes: &[u8]) {
        self.totals.add_unread(bytes.len());
        while !bytes.is_empty() {
            match self.unread.back_mut().filter(|block| block.len() < BLOCK_BYTES) {
                Some(block) => {
                    let (part, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - block.len()));
                    block.extend_from_slice(part);
                    bytes = rest;
                }
                None => self.unread.push_back(BytesMut::with_capacity(BLOCK_BYTES)),
            }
        }
    }
}

impl Drop for Http2Body {
    fn drop(&mut self) {
        let unread = self.unread.iter().map(BytesMut::len).sum();
        if unread > 0 {
            self.totals.remove_unread(unread);
            let _ = self.stream.flow_control().release_capacity(unread);
        }
    }
}
