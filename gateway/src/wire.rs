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

/// HTTP/2 has only lower case. These names get their usual case back for HTTP/1, since simple programs
/// look for them as written.
pub fn capitalized(name: &str) -> &str {
    match name {
        "cache-control" => "Cache-Control",
        "content-encoding" => "Content-Encoding",
        "content-length" => "Content-Length",
        "content-type" => "Content-Type",
        "date" => "Date",
        other => other,
    }
}
