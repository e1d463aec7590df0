//! HTTP/1 as bytes: writing the lines of a head, and finding where a head or a body ends. It uses no socket.

pub mod response;

/// `name` and `value` must have come from a parser or the configuration, which allow no line break.
#[inline]
pub fn put_field(head: &mut Vec<u8>, name: &str, value: &[u8]) {
    put(head, [name.as_bytes(), b": ", value, b"\r\n"]);
}

#[inline(always)]
pub fn put<const N: usize>(head: &mut Vec<u8>, parts: [&[u8]; N]) {
    for part in parts {
        head.extend_from_slice(part);
    }
}
