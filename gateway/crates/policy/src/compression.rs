//! gzip that is flushed after every piece, so a stream never waits. Pingora's own compressor holds
//! data back until its buffer is full.

use std::io::Write;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::message::{Edits, Fields, decimal, is_among};

/// Below this, gzip's own bytes outweigh the saving.
const MIN_BYTES: u64 = 256;

const OF_THE_PLAIN_BYTES: [&str; 6] =
    ["accept-ranges", "content-digest", "content-length", "content-md5", "digest", "repr-digest"];

/// The edits to a response that could be compressed, whether or not this client gets it so.
pub struct CompressionEdits {
    pub compresses: bool,
    /// The client gets the compressed form, or has it already.
    is_encoded: bool,
    lacks_vary: bool,
    /// In place of a strong one, which would promise the same bytes.
    weak_etag: Option<Vec<u8>>,
}

impl CompressionEdits {
    pub(crate) fn negotiate(
        request: &(impl Fields + ?Sized),
        is_head: bool,
        status: u16,
        response: &(impl Fields + ?Sized),
    ) -> Option<Self> {
        // A 304 stands for the 200 that the client has, but need not give that one's type.
        let is_type_unknown = status == 304 && response.value("content-type").is_none();
        let is_eligible = is_type_unknown || has_text(response);
        (is_eligible && may_be_encoded(status, response)).then(|| {
            let takes_gzip = !is_head && request.items("accept-encoding").any(accepts_gzip);
            let has_plain =
                |tag| is_type_unknown && request.items("if-none-match").any(|t| t == tag);
            let etag = response.value("etag").filter(|tag| !tag.starts_with(b"W/"));
            let is_encoded = takes_gzip && !etag.is_some_and(has_plain);
            Self {
                compresses: is_encoded && status != 304,
                is_encoded,
                lacks_vary: !response.has_item("vary", "accept-encoding"),
                weak_etag: etag.filter(|_| is_encoded).map(|tag| [b"W/", tag].concat()),
            }
        })
    }
}

impl Edits for CompressionEdits {
    fn drops(&self, name: &str) -> bool {
        (self.is_encoded && is_among(name, &OF_THE_PLAIN_BYTES))
            || (self.weak_etag.is_some() && is_among(name, &["etag"]))
    }

    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        if self.lacks_vary {
            add("Vary", b"Accept-Encoding");
        }
        if self.compresses {
            add("Content-Encoding", b"gzip");
        }
        self.weak_etag.iter().for_each(|tag| add("ETag", tag));
    }
}

/// Whether the request asks for the rest of a response that it may have got compressed. Ranges are of the
/// plain bytes, and only a strong tag proves that the client has those: the two forms share their date.
pub(crate) fn may_resume_compressed(request: &(impl Fields + ?Sized)) -> bool {
    request.value("if-range").is_some_and(|known| !known.starts_with(b"\""))
        && request.items("accept-encoding").any(accepts_gzip)
}

pub struct Compressor(GzEncoder<Vec<u8>>);

impl Compressor {
    pub fn new() -> Box<Self> {
        Box::new(Self(GzEncoder::new(Vec::new(), Compression::new(3))))
    }

    pub fn compress(&mut self, piece: &[u8], is_last: bool) -> Bytes {
        // Writing to memory cannot fail.
        let _ = self.0.write_all(piece);
        let _ = if is_last { self.0.try_finish() } else { self.0.flush() };
        std::mem::take(self.0.get_mut()).into()
    }
}

fn accepts_gzip(item: &[u8]) -> bool {
    let item = std::str::from_utf8(item).unwrap_or_default();
    let (coding, weight) = item.split_once(';').unwrap_or((item, "q=1"));
    let weight = weight.split_once('=').and_then(|(_, weight)| weight.trim().parse::<f32>().ok());
    coding.trim().eq_ignore_ascii_case("gzip") && weight > Some(0.0)
}

pub(crate) fn has_text(fields: &(impl Fields + ?Sized)) -> bool {
    let kind = String::from_utf8_lossy(fields.value("content-type").unwrap_or_default());
    let kind = kind.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let is_text = kind.starts_with("text/")
        || ["json", "xml", "javascript"].iter().any(|end| kind.ends_with(end));
    is_text && kind != "text/event-stream" && !kind.starts_with("application/grpc")
}

fn may_be_encoded(status: u16, fields: &(impl Fields + ?Sized)) -> bool {
    // Many servers give a 304 the length 0.
    let length = fields.value("content-length").and_then(decimal);
    let length = length.filter(|&length| length > 0 || status != 304);
    !matches!(status, ..200 | 204..=206)
        && fields.value("content-encoding").is_none()
        && length.is_none_or(|length| length >= MIN_BYTES)
        && !fields.has_item("cache-control", "no-transform")
}
