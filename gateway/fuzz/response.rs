//! Where the fast path takes a response to end must not depend on how it arrives, or on what follows.

#![no_main]
#![allow(dead_code, reason = "the modules are the gateway's")]

#[path = "../src/wire/response/reading.rs"]
mod reading;
#[path = "../src/wire/response.rs"]
mod response;

use reading::{Reading, read};
use response::{BodyDecoder, with_head};

const STARTS: [&[u8]; 3] =
    [b"", b"HTTP/1.1 200 OK\r\n", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [start, step, rest @ ..] = input else { return };
    let input = [STARTS[usize::from(*start) % STARTS.len()], rest].concat();
    let at_once = read(&input, usize::MAX);
    assert_eq!(read(&input, usize::from(*step) + 1), at_once);
    if let Reading::Whole { length, .. } = at_once {
        assert_eq!(read(&input[..length], usize::MAX), at_once);
        assert_eq!(read(&input[..length - 1], usize::MAX), Reading::Incomplete);
    }
});
