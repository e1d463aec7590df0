//! gzip that is flushed after every piece, so a stream never waits. Pingora's own compressor holds
//! data back until its buffer is full.

use std::io::Write;

use flate2::write::GzEncoder;

use crate::protocol::message::{Fields, OwnedFields, decimal, is_among};

const LEVEL: u32 = 3;
/// Below this, gzip's own bytes outweigh the saving.
const MIN_BYTES: u64 = 256;

const OF_THE_PLAIN_BYTES: [&str; 6] =
    ["accept-ranges", "content-digest", "content-length", "content-md5", "digest", "repr-digest"];

/// The compression of one response, on a route that has `compression`.
pub struct Compression {
    takes_gzip: bool,
    /// The tags in the request's `If-None-Match`.
    known_tags: Vec<Vec<u8>>,
    /// The encoder of a body that is being compressed, from the response's head until its end.
    encoder: Option<Box<GzEncoder<Vec<u8>>>>,
}

impl Compression {
    pub(crate) fn new(request: &(impl Fields + ?Sized), is_head: bool) -> Self {
        Self {
            takes_gzip: !is_head && request.items("accept-encoding").any(accepts_gzip),
            known_tags: request.items("if-none-match").map(Vec::from).collect(),
            encoder: None,
        }
    }

    /// Edits the head of a final response that could be compressed, whether or not this client gets it so.
    /// Returns whether the body is to be compressed.
    pub fn edit_head(&mut self, status: u16, fields: &mut OwnedFields) -> bool {
        // A 304 stands for the 200 that the client has, but need not give that one's type.
        let is_type_unknown = status == 304 && fields.value("content-type").is_none();
        if !(is_type_unknown || has_text(fields)) || !may_be_encoded(status, fields) {
            return false;
        }
        if !fields.has_item("vary", "accept-encoding") {
            fields.push(("Vary".into(), b"Accept-Encoding".into()));
        }
        let strong_tag = fields.value("etag").filter(|tag| !tag.starts_with(b"W/")).map(Vec::from);
        let has_plain_form =
            is_type_unknown && strong_tag.as_ref().is_some_and(|tag| self.known_tags.contains(tag));
        if !self.takes_gzip || has_plain_form {
            return false;
        }
        fields.retain(|(name, _)| !is_among(name, &OF_THE_PLAIN_BYTES));
        // A strong tag would promise the same bytes as the plain form has.
        if let Some(tag) = strong_tag {
            fields.retain(|(name, _)| !is_among(name, &["etag"]));
            fields.push(("ETag".into(), [b"W/", &tag[..]].concat()));
        }
        if status != 304 {
            fields.push(("Content-Encoding".into(), b"gzip".into()));
            self.encoder =
                Some(Box::new(GzEncoder::new(Vec::new(), flate2::Compression::new(LEVEL))));
        }
        self.encoder.is_some()
    }

    /// What to send in place of a piece of the body; `None` if the piece goes as it is.
    pub fn compress(&mut self, piece: &[u8], is_last: bool) -> Option<Vec<u8>> {
        let encoder = self.encoder.as_mut().filter(|_| is_last || !piece.is_empty())?;
        // Writing to memory cannot fail.
        let _ = encoder.write_all(piece);
        let _ = if is_last { encoder.try_finish() } else { encoder.flush() };
        Some(std::mem::take(encoder.get_mut()))
    }
}

/// Whether the request asks for the rest of a response that it may have got compressed. Ranges are of the
/// plain bytes, and only a strong tag proves that the client has those: the two forms share their date.
pub(crate) fn may_resume_compressed(request: &(impl Fields + ?Sized)) -> bool {
    request.value("if-range").is_some_and(|known| !known.starts_with(b"\""))
        && request.items("accept-encoding").any(accepts_gzip)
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
