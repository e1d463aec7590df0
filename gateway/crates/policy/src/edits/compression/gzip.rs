//! gzip (RFC 1952), from one deflater on each thread.
//!
//! A deflater takes hundreds of KiB, whatever its level. So a stream only borrows it for each piece, as pigz does for each
//! block: the stream keeps its last bytes, and gives them to the deflater as a dictionary.

use std::cell::RefCell;

use flate2::{Compress, Compression, Crc, FlushCompress, Status};

/// The small sample becomes 7,415 bytes in 171 µs, and the large one 316 kB in 6.7 ms. zlib-ng's level 1 has only
/// fixed codes and gives 9,754 bytes. Level 3 takes 8.6 ms for 305 kB.
const LEVEL: u32 = 2;
/// Short pieces gain most from the history. All 32 KiB would make the large sample 2% smaller, in 11% more time.
const HISTORY_BYTES: usize = 4 << 10;
/// The header of a deflated member with no name and no time, from an unknown system.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];

thread_local! {
    static DEFLATER: RefCell<Compress> = RefCell::new(Compress::new(Compression::new(LEVEL), false));
}

/// What one body keeps between its pieces.
#[derive(Default)]
pub struct Stream {
    has_begun: bool,
    checksum: Crc,
    /// The end of the plain bytes so far.
    history: Vec<u8>,
}

impl Stream {
    pub fn encode(&mut self, piece: &[u8], is_last: bool) -> Vec<u8> {
        let mut output = Vec::with_capacity(piece.len() / 2 + 128);
        if !std::mem::replace(&mut self.has_begun, true) {
            output.extend_from_slice(&HEADER);
        }
        DEFLATER.with_borrow_mut(|deflater| {
            deflater.reset();
            if !self.history.is_empty() {
                // A raw deflater that has just been reset takes any dictionary.
                let _ = deflater.set_dictionary(&self.history);
            }
            deflate(deflater, piece, is_last, &mut output);
        });
        self.checksum.update(piece);
        if is_last {
            output.extend_from_slice(&self.checksum.sum().to_le_bytes());
            output.extend_from_slice(&self.checksum.amount().to_le_bytes());
        } else {
            let newest = &piece[piece.len().saturating_sub(HISTORY_BYTES)..];
            self.history.drain(..(self.history.len() + newest.len()).saturating_sub(HISTORY_BYTES));
            self.history.extend_from_slice(newest);
        }
        output
    }
}

/// Appends blocks that hold all of `input`, and that end on a whole byte.
fn deflate(deflater: &mut Compress, mut input: &[u8], is_last: bool, output: &mut Vec<u8>) {
    let flush = if is_last { FlushCompress::Finish } else { FlushCompress::Sync };
    loop {
        let before = deflater.total_in();
        let status = deflater.compress_vec(input, output, flush);
        input = &input[(deflater.total_in() - before) as usize..];
        // The deflater stops early only for lack of space.
        if output.len() < output.capacity() || matches!(status, Ok(Status::StreamEnd) | Err(_)) {
            return;
        }
        output.reserve(output.len());
    }
}
