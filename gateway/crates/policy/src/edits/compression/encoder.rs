//! Compressing one body. Every piece is flushed, so a stream never waits; Pingora's own compressor holds data back
//! until its buffer is full.
//!
//! A body that comes whole is compressed in one call, and holds no memory afterwards. A stream holds its encoder
//! for as long as its client takes, so it gets a small window.
//!
//! The figures behind the levels and windows are from an optimized build on one core. The small sample is 22 kB of
//! JSON records in one piece, and the large one is 1 MB of them in pieces of 64 KiB. zlib's level 1, which is nginx's
//! default, makes 7,841 bytes of the small sample in 215 µs, and 337 kB of the large one in 9.2 ms.

use super::{brotli, gzip, zstd};
use crate::protocol::content_coding::Coding;

/// The encoder of one body.
pub struct Encoder {
    /// The plain bytes that have yet to come, if the body's length is known.
    left: Option<u64>,
    state: State,
}

enum State {
    Unstarted(Coding),
    Zstd(zstd::Stream),
    Brotli(brotli::Stream),
    Gzip(gzip::Stream),
    Ended,
}

/// Compresses a body that is all at hand.
pub fn compress_whole(coding: Coding, body: &[u8]) -> Vec<u8> {
    match coding {
        Coding::Zstd => zstd::compress_whole(body),
        Coding::Brotli => brotli::compress_whole(body),
        Coding::Gzip => gzip::Stream::default().encode(body, true),
    }
}

impl Encoder {
    pub fn new(coding: Coding, length: Option<u64>) -> Self {
        Self { left: length, state: State::Unstarted(coding) }
    }

    /// What to send for the next piece. The encoder's memory is given back with the body's last byte.
    pub fn encode(&mut self, piece: &[u8], is_last: bool) -> Vec<u8> {
        self.left = self.left.map(|left| left.saturating_sub(piece.len() as u64));
        let ends = is_last || self.left == Some(0);
        if piece.is_empty() && !ends {
            return Vec::new();
        }
        if let State::Unstarted(coding) = self.state
            && !ends
        {
            self.state = match coding {
                Coding::Zstd => State::Zstd(zstd::Stream::take()),
                Coding::Brotli => State::Brotli(brotli::Stream::default()),
                Coding::Gzip => State::Gzip(gzip::Stream::default()),
            };
        }
        if ends {
            return match std::mem::replace(&mut self.state, State::Ended) {
                State::Unstarted(coding) => compress_whole(coding, piece),
                State::Zstd(stream) => stream.finish(piece),
                State::Brotli(stream) => stream.finish(piece),
                State::Gzip(mut stream) => stream.encode(piece, true),
                State::Ended => Vec::new(),
            };
        }
        match &mut self.state {
            State::Zstd(stream) => stream.encode(piece),
            State::Brotli(stream) => stream.encode(piece),
            State::Gzip(stream) => stream.encode(piece, false),
            State::Unstarted(_) | State::Ended => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::prelude::*;

    use super::*;

    /// What a decoder gets out of `bytes`, and whether they are a complete body.
    fn decoded(coding: Coding, bytes: &[u8]) -> (Vec<u8>, bool) {
        let mut decoder: Box<dyn Read> = match coding {
            Coding::Zstd => Box::new(::zstd::Decoder::new(bytes).unwrap()),
            Coding::Brotli => Box::new(::brotli::Decompressor::new(bytes, 4_096)),
            Coding::Gzip => Box::new(flate2::read::GzDecoder::new(bytes)),
        };
        let (mut plain, mut space) = (Vec::new(), vec![0; 1 << 20]);
        loop {
            match decoder.read(&mut space) {
                Ok(count @ 1..) => plain.extend_from_slice(&space[..count]),
                end => return (plain, end.is_ok()),
            }
        }
    }

    fn piece() -> impl Strategy<Value = Vec<u8>> {
        let size = prop_oneof![0..3_usize, 0..2_000_usize, 60_000..140_000_usize];
        (size, prop_oneof![Just(3_u8), Just(255)], any::<u64>()).prop_map(|(size, mask, seed)| {
            let step = |state: &u64| Some(state.wrapping_mul(0x5851_f42d_4c95_7f2d) | 1);
            let states = std::iter::successors(Some(seed | 1), step);
            states.take(size).map(|state| (state >> 56) as u8 & mask).collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(24))]

        /// The bodies take turns, since they share the thread's encoders.
        #[test]
        fn all_that_has_come_can_be_decoded_after_every_piece(
            pieces in prop::collection::vec(piece(), 0..5),
        ) {
            let length = pieces.concat().len() as u64;
            let mut bodies: Vec<_> = (Coding::ALL.into_iter())
                .flat_map(|coding| [(coding, None), (coding, Some(length))])
                .map(|(coding, length)| (coding, Encoder::new(coding, length), Vec::new()))
                .collect();
            let mut plain = Vec::new();
            for piece in &pieces {
                plain.extend_from_slice(piece);
                for (coding, encoder, sent) in &mut bodies {
                    sent.extend(encoder.encode(piece, false));
                    prop_assert!(decoded(*coding, sent).0 == plain, "{coding:?}");
                }
            }
            for (coding, encoder, sent) in &mut bodies {
                sent.extend(encoder.encode(&[], true));
                prop_assert!(decoded(*coding, sent) == (plain.clone(), true), "{coding:?}");
            }
        }
    }
}
