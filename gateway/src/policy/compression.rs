//! gzip that is flushed after every piece, so a stream never waits. Pingora's own compressor holds
//! data back until its buffer is full.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{
    ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE,
    ETAG, TRANSFER_ENCODING, VARY,
};
use http::{Method, Version};
use pingora_core::Result;
use pingora_http::{RequestHeader, ResponseHeader};

use super::headers::tokens;

/// Below this, gzip's own bytes outweigh the saving.
const MIN_BYTES: u64 = 256;

pub struct Compressor(GzEncoder<Vec<u8>>);

impl Compressor {
    /// Rewrites the response's head if its body is to be compressed.
    pub fn negotiate(
        request: &RequestHeader,
        response: &mut ResponseHeader,
    ) -> Result<Option<Box<Self>>> {
        if !is_compressible(response) {
            return Ok(None);
        }
        if !tokens(&response.headers, VARY).any(|name| name.eq_ignore_ascii_case("accept-encoding"))
        {
            response.append_header(VARY, "Accept-Encoding")?;
        }
        if request.method == Method::HEAD
            || !tokens(&request.headers, ACCEPT_ENCODING).any(accepts_gzip)
        {
            return Ok(None);
        }
        response.remove_header(&CONTENT_LENGTH);
        response.remove_header(&ACCEPT_RANGES);
        response.insert_header(CONTENT_ENCODING, "gzip")?;
        if request.version == Version::HTTP_11 {
            response.set_version(Version::HTTP_11);
            response.insert_header(TRANSFER_ENCODING, "chunked")?;
        }
        if let Some(strong) =
            response.headers.get(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"))
        {
            response.insert_header(ETAG, [b"W/", strong.as_bytes()].concat())?;
        }
        Ok(Some(Box::new(Self(GzEncoder::new(Vec::new(), Compression::new(3))))))
    }

    pub fn compress(&mut self, piece: &[u8], is_last: bool) -> Bytes {
        // Writing to memory cannot fail.
        let _ = self.0.write_all(piece);
        let _ = if is_last { self.0.try_finish() } else { self.0.flush() };
        std::mem::take(self.0.get_mut()).into()
    }
}

fn accepts_gzip(token: &str) -> bool {
    let (coding, weight) = token.split_once(';').unwrap_or((token, "q=1"));
    let weight = weight.split_once('=').and_then(|(_, weight)| weight.trim().parse::<f32>().ok());
    coding.trim().eq_ignore_ascii_case("gzip") && weight > Some(0.0)
}

fn is_compressible(response: &ResponseHeader) -> bool {
    let text = |name| response.headers.get(name).and_then(|value| value.to_str().ok());
    let kind = text(CONTENT_TYPE).and_then(|value| value.split(';').next()).unwrap_or_default();
    let kind = kind.trim().to_ascii_lowercase();
    let is_text = kind.starts_with("text/")
        || ["json", "xml", "javascript"].iter().any(|end| kind.ends_with(end));
    is_text
        && kind != "text/event-stream"
        && !kind.starts_with("application/grpc")
        && !matches!(response.status.as_u16(), ..200 | 204 | 206 | 304)
        && !response.headers.contains_key(CONTENT_ENCODING)
        && text(CONTENT_LENGTH)
            .is_none_or(|length| length.parse().is_ok_and(|length: u64| length >= MIN_BYTES))
        && !tokens(&response.headers, CACHE_CONTROL)
            .any(|rule| rule.eq_ignore_ascii_case("no-transform"))
}
