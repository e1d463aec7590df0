//! A request's head, written out for an HTTP/1 backend. The head for an HTTP/2 backend is made from it.

use std::num::NonZeroU32;
use std::ops::Range;

use evenkeel_config::Address;
use evenkeel_policy::message::{Edits, Fields};
use evenkeel_policy::{TRACEPARENT, renumber_traceparent};

use crate::driver::backend::OutgoingHead;
use crate::wire::{put, put_field};

/// About what the request line and the added fields take.
const ADDED_BYTES: usize = 256;

/// The places in a written head that differ between attempts.
pub struct WireHead {
    /// Where the `Host` line stands, if it is the backend's address.
    backend_host: Option<Range<usize>>,
    /// Where the value of `traceparent` starts, if each attempt has its own.
    traceparent: Option<NonZeroU32>,
}

impl WireHead {
    /// Writes the head into a new buffer, to which the body is then appended so that both leave together.
    #[inline]
    pub fn write(head: &OutgoingHead<'_, impl Fields + ?Sized, impl Edits>) -> (Self, Vec<u8>) {
        let mut bytes = Vec::with_capacity(head.request.size() + ADDED_BYTES);
        put(
            &mut bytes,
            [head.request.method.as_str().as_bytes(), b" ", head.target, b" HTTP/1.1\r\n"],
        );
        let backend_host = head.lacks_host.then_some(bytes.len()..bytes.len());
        let mut traceparent = None;
        head.for_each_field(
            #[inline(always)]
            |name, value| {
                put_field(&mut bytes, name, value);
                if head.is_traced && name == TRACEPARENT {
                    traceparent =
                        NonZeroU32::new((bytes.len() - value.len() - b"\r\n".len()) as u32);
                }
            },
        );
        bytes.extend_from_slice(b"\r\n");
        (Self { backend_host, traceparent }, bytes)
    }

    /// Makes the head at the start of `bytes` that of the attempt with this `number`, on `backend`.
    #[inline]
    pub fn update(&mut self, bytes: &mut Vec<u8>, backend: Address, number: u32) {
        if let Some(place) = &mut self.backend_host {
            let line = format!("Host: {}\r\n", backend.authority());
            bytes.splice(place.clone(), line.bytes());
            let moved =
                |at: NonZeroU32| NonZeroU32::new(at.get() + line.len() as u32 - place.len() as u32);
            self.traceparent = self.traceparent.and_then(moved);
            place.end = place.start + line.len();
        }
        if let Some(at) = self.traceparent {
            renumber_traceparent(&mut bytes[at.get() as usize..], number);
        }
    }
}
