//! Reads a response from memory as the relay does from a socket. The tests and the fuzzer share it.

use evenkeel_policy::Framing;

use super::{BodyDecoder, with_head};

#[derive(Debug, PartialEq)]
pub enum Reading {
    Invalid,
    Incomplete,
    Whole { body: Vec<u8>, length: usize, is_reusable: bool },
}

/// `input` arrives `step` bytes at a time, and the backend stays connected.
pub fn read(input: &[u8], step: usize) -> Reading {
    let (mut unread, mut length, mut body) = (Vec::new(), 0, Vec::new());
    let mut after_head = None;
    for piece in input.chunks(step) {
        unread.extend(piece);
        while after_head.is_none() {
            let parsed = with_head(&unread, |head| {
                let is_break = |byte: &u8| matches!(byte, b'\r' | b'\n' | 0);
                assert!(!head.fields.iter().flat_map(|field| field.value).any(is_break));
                assert!(!head.reason.as_bytes().iter().any(is_break));
                let framing = Framing::of(head.status.as_u16(), false, head.fields)?;
                let is_final = !head.status.is_informational();
                Some(is_final.then(|| (BodyDecoder::new(framing), head.keeps_alive())))
            });
            match parsed {
                Ok(Some((Some(taken), count))) => {
                    (after_head, length) = (taken, length + count);
                    unread.drain(..count);
                }
                Ok(None) => break,
                _ => return Reading::Invalid,
            }
        }
        let Some((decoder, keeps_alive)) = &mut after_head else { continue };
        let decoded = decoder.decode(&mut unread);
        body.extend(unread.drain(..decoded.consumed).take(decoded.data));
        length += decoded.consumed;
        if decoded.fault.is_some() {
            return Reading::Invalid;
        }
        if decoder.is_done() {
            let is_reusable = *keeps_alive && decoder.is_exact();
            return Reading::Whole { body, length, is_reusable };
        }
    }
    Reading::Incomplete
}
