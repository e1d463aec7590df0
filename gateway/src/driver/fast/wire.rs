//! Writing the lines of an HTTP/1 head.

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
