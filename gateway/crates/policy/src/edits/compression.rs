//! Whether a response is compressed, and what that changes in its head. `encoder` does the work.

mod brotli;
pub mod encoder;
mod gzip;
mod zstd;

use evenkeel_config::CompressedTypes;

use self::encoder::Encoder;
use crate::edits::stage_edits::StageEdits;
use crate::protocol::content_coding::Coding;
use crate::protocol::message::{Fields, decimal, items};

/// Below this, a coding's own bytes outweigh the saving.
const MIN_BYTES: u64 = 256;

const OF_THE_PLAIN_BYTES: [&str; 6] =
    ["accept-ranges", "content-digest", "content-length", "content-md5", "digest", "repr-digest"];

/// The compression of one response, on a route that has `compression`.
pub struct Compression {
    types: CompressedTypes,
    /// The coding that the client prefers, if it takes any.
    coding: Option<Coding>,
    /// The tags in the request's `If-None-Match`, if the client takes a coding.
    known_tags: Vec<Vec<u8>>,
    head: HeadFacts,
    /// The encoder of a body that is being compressed, from the response's head until its end.
    encoder: Option<Encoder>,
}

/// What a response's fields say about compressing it.
#[derive(Default)]
struct HeadFacts {
    /// `None` if the response has no type.
    has_included_type: Option<bool>,
    length: Option<u64>,
    /// The response is encoded already, or has `no-transform`.
    must_stay: bool,
    varies_by_coding: bool,
    /// This is noted only for a client that takes a coding.
    strong_tag: Option<Vec<u8>>,
}

impl Compression {
    pub(crate) fn new(
        types: &CompressedTypes,
        request: &(impl Fields + ?Sized),
        is_head: bool,
    ) -> Self {
        let coding = Coding::accepted_by(request).first().copied().filter(|_| !is_head);
        let known_tags = match coding {
            Some(_) => request.items("if-none-match").map(Vec::from).collect(),
            None => Vec::new(),
        };
        Self { types: types.clone(), coding, known_tags, head: HeadFacts::default(), encoder: None }
    }

    /// Notes one line of the final response's head.
    pub fn see_field(&mut self, name: &str, value: &[u8]) {
        let is = |own: &str| name.eq_ignore_ascii_case(own);
        let has = |item: &[u8]| items(value).any(|own| own.eq_ignore_ascii_case(item));
        let head = &mut self.head;
        if is("content-type") {
            head.has_included_type.get_or_insert_with(|| self.types.includes(value));
        } else if is("content-length") {
            head.length = decimal(value);
        } else if is("content-encoding") || (is("cache-control") && has(b"no-transform")) {
            head.must_stay = true;
        } else if is("vary") {
            head.varies_by_coding |= has(b"accept-encoding");
        } else if is("etag") && self.coding.is_some() && !value.starts_with(b"W/") {
            head.strong_tag.get_or_insert_with(|| value.into());
        }
    }

    /// Edits the head that has been seen, if it could be compressed, whether or not this client gets it so.
    /// Returns whether the body is to be compressed.
    pub fn edit_head(&mut self, status: u16, edits: &mut StageEdits) -> bool {
        let head = std::mem::take(&mut self.head);
        if !head.allows_compression(status) {
            return false;
        }
        if !head.varies_by_coding {
            edits.add("Vary", b"Accept-Encoding");
        }
        let has_plain_form = head.has_included_type.is_none()
            && head.strong_tag.as_ref().is_some_and(|tag| self.known_tags.contains(tag));
        let Some(coding) = self.coding.filter(|_| !has_plain_form) else { return false };
        for name in OF_THE_PLAIN_BYTES {
            edits.remove(name);
        }
        // A strong tag would promise the same bytes as the plain form has.
        if let Some(tag) = head.strong_tag {
            edits.remove("etag");
            edits.add("ETag", [b"W/", &tag[..]].concat());
        }
        if status != 304 {
            edits.add("Content-Encoding", coding.name().as_bytes());
            self.encoder = Some(Encoder::new(coding, head.length));
        }
        self.encoder.is_some()
    }

    /// The coding of the body, once [`Self::edit_head`] has decided to compress it.
    pub fn body_coding(&self) -> Option<Coding> {
        self.coding.filter(|_| self.encoder.is_some())
    }

    /// What to send in place of a piece of the body; `None` if the piece goes as it is.
    pub fn compress(&mut self, piece: &[u8], is_last: bool) -> Option<Vec<u8>> {
        Some(self.encoder.as_mut()?.encode(piece, is_last))
    }
}

impl HeadFacts {
    fn allows_compression(&self, status: u16) -> bool {
        // Many servers give a 304 the length 0.
        let length = self.length.filter(|&length| length > 0 || status != 304);
        // A 304 stands for the 200 that the client has, but need not give that one's type.
        self.has_included_type.unwrap_or(status == 304)
            && !matches!(status, ..200 | 204..=206)
            && !self.must_stay
            && length.is_none_or(|length| length >= MIN_BYTES)
    }
}

/// Whether the request asks for the rest of a response that it may have got compressed. Only a strong tag
/// proves which form of it the client has, since all the forms share their date.
pub(crate) fn may_resume_compressed(request: &(impl Fields + ?Sized)) -> bool {
    request.value("if-range").is_some_and(|known| !known.starts_with(b"\""))
        && !Coding::accepted_by(request).is_empty()
}
