use super::reading::Reading::{self, Incomplete, Invalid};
use super::reading::read;
use super::*;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

/// The result must not depend on how the input is split.
fn read_in_any_pieces(input: &str) -> Reading {
    let whole = read(input.as_bytes(), input.len());
    for step in [1, 2, 3, 7, 1_000].into_iter().filter(|step| input.len() / step < 10_000) {
        assert_eq!(read(input.as_bytes(), step), whole, "{step} at a time of {input:?}");
    }
    whole
}

#[test]
fn a_response_ends_where_it_says_and_only_a_plain_end_allows_reuse() {
    let old_chunked = "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\n\n";
    for (head, encoded, body, is_reusable) in [
        ("HTTP/1.1 103 A\r\n\r\nHTTP/1.1 200\nContent-Length : 2\n\n", "ab", "ab", true),
        ("HTTP/1.1 204 A\r\nX: a\r\n b\r\nContent-Length: 2\r\n\r\n", "", "", true),
        ("HTTP/1.1 304 A\r\nConnection: a\r\nConnection: b, Close\r\n\r\n", "", "", false),
        ("HTTP/1.0 200 OK\r\nContent-Length: 1\r\n\r\n", "a", "a", false),
        ("HTTP/1.0 200 OK\r\nConnection: keep-alive\r\nContent-Length: 0\r\n\r\n", "", "", true),
        (old_chunked, "0\r\n\r\n", "", false),
        (CHUNKED, "1;x=y\r\na\r\n0A \r\n0\r\n\r\nbcdef\r\n00\r\n\r\n", "a0\r\n\r\nbcdef", true),
        (CHUNKED, "0\r\nA: 1\r\nB: 2\r\n\r\n", "", true),
        (CHUNKED, "\r\n\r\n", "", false),
    ] {
        let (body, length) = (body.into(), head.len() + encoded.len());
        let reading = read_in_any_pieces(&format!("{head}{encoded}HTTP/1.1"));
        assert_eq!(reading, Reading::Whole { body, length, is_reusable }, "{head}{encoded}");
    }
}

#[test]
fn broken_chunks_never_make_a_whole_body() {
    let long_line = format!("1;{}", "x".repeat(MAX_CHUNK_LINE_BYTES));
    let long_trailers = format!("0\r\n{}\r\n", "A: 1\r\n".repeat(MAX_TRAILER_BYTES / 4 + 1));
    for (encoded, expected) in [
        ("2\r\na", Incomplete),
        ("0\r\nA: 1\r\n", Incomplete),
        ("1\r\nab\r\n0\r\n\r\n", Invalid),
        ("1\na\n0\n\n", Invalid),
        ("-1\r\n", Invalid),
        ("10000000000000000\r\n", Invalid),
        ("0\r\nA: 1\n\r\n", Invalid),
        (&long_line, Invalid),
        (&long_trailers, Invalid),
    ] {
        assert_eq!(read_in_any_pieces(&format!("{CHUNKED}{encoded}")), expected, "{encoded:.20}");
    }
}

#[test]
fn a_head_past_the_limits_is_invalid() {
    let with = |fields: String| format!("HTTP/1.1 204 A\r\n{fields}");
    assert_eq!(read_in_any_pieces(&with("A: 1\r\n".repeat(MAX_FIELDS))), Incomplete);
    assert_eq!(read_in_any_pieces(&with("A: 1\r\n".repeat(MAX_FIELDS + 1) + "\r\n")), Invalid);
    assert_eq!(read(with("a".repeat(MAX_HEAD_BYTES)).as_bytes(), 100_000), Invalid);
}
