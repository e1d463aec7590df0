//! What one request gets of a stored response: all of it, a range, or a 304 (RFC 9111, section 4.3.2).

use evenkeel_policy::message::{Fields, is_among};
use evenkeel_policy::{ByteRange, CacheRequest, Framing};
use http::{Method, StatusCode};
use httparse::Header;
use pingora_core::protocols::http::conditional_filter::weak_validate_etag;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::freshness::date_in;
use super::status::{CACHE_STATUS, Source};
use super::stored::Stored;

const NOT_IN_304: [&str; 4] =
    ["accept-ranges", "content-encoding", "content-language", "content-type"];

/// A stored response as one client gets it, before the route's edits. It borrows the body.
pub struct Answer<'a> {
    stored: &'a Stored,
    pub status: StatusCode,
    pub framing: Framing,
    pub body: &'a [u8],
    age: SmallVec<[u8; 16]>,
    cache_status: SmallVec<[u8; 64]>,
    content_range: Option<String>,
}

impl<'a> Answer<'a> {
    pub fn new(stored: &'a Stored, request: &CacheRequest, source: Source, now: Instant) -> Self {
        let (mut status, mut body) = (stored.head.status, stored.body.bytes());
        let (size, mut content_range) = (body.len(), None);
        if status.is_success() && is_known(&stored.head.fields, &request.fields) {
            status = StatusCode::NOT_MODIFIED;
        } else if let Some(range) = range_asked(stored, request) {
            match ByteRange::of(range, size as u64) {
                ByteRange::Whole => {}
                ByteRange::Part(part) => {
                    status = StatusCode::PARTIAL_CONTENT;
                    body = &body[part.start as usize..part.end as usize];
                    content_range = Some(format!("bytes {}-{}/{size}", part.start, part.end - 1));
                }
                ByteRange::Unsatisfiable => {
                    status = StatusCode::RANGE_NOT_SATISFIABLE;
                    body = &[];
                    content_range = Some(format!("bytes */{size}"));
                }
            }
        }
        let length = body.len() as u64;
        let (framing, body) = match status.as_u16() {
            204 | 304 => (Framing::NoBody { declared: None }, &[][..]),
            _ if request.method == Method::HEAD => {
                (Framing::NoBody { declared: Some(length) }, &[][..])
            }
            _ => (Framing::Length(length), body),
        };
        let freshness = &stored.head.freshness;
        let age = freshness.age(now).as_secs();
        let ttl = freshness.lifetime_on(&request.settings).as_secs() as i64 - age as i64;
        let age = SmallVec::from_slice(itoa::Buffer::new().format(age).as_bytes());
        Self { stored, status, framing, body, age, cache_status: source.value(ttl), content_range }
    }

    pub fn reason(&self) -> &'a str {
        if self.status == self.stored.head.status {
            &self.stored.head.reason
        } else {
            self.status.canonical_reason().unwrap_or_default()
        }
    }

    /// When the backend made the response, or last confirmed it.
    pub fn date(&self) -> Option<&'a [u8]> {
        self.stored.head.fields.value("date")
    }

    pub fn fields(&self) -> SmallVec<[Header<'_>; 24]> {
        let is_sent = |name: &str| match self.status.as_u16() {
            304 => !is_among(name, &NOT_IN_304),
            206 => !is_among(name, &["content-range"]),
            // With the response's `Cache-Control`, another cache might keep the error.
            416 => false,
            _ => true,
        };
        let stored = self.stored.head.fields.lines().filter(|(name, _)| is_sent(name));
        let range = self.content_range.as_ref().map(|range| ("Content-Range", range.as_bytes()));
        let own = [("Age", &self.age[..]), (CACHE_STATUS, &self.cache_status[..])];
        stored.chain(range).chain(own).map(|(name, value)| Header { name, value }).collect()
    }
}

/// Whether the client has this response already.
fn is_known(response: &impl Fields, request: &impl Fields) -> bool {
    if request.value("if-none-match").is_some() {
        let tag = response.value("etag");
        let matches =
            |list: &[u8]| list == b"*" || tag.is_some_and(|tag| weak_validate_etag(list, tag));
        return request.values_of("if-none-match").any(matches);
    }
    date_in(request, "if-modified-since").is_some_and(|since| {
        let modified = date_in(response, "last-modified").or_else(|| date_in(response, "date"));
        modified.is_some_and(|modified| modified <= since)
    })
}

/// The request's `Range`, unless the part that the client has is of another version (RFC 9110, section 13.1.5).
fn range_asked<'r>(stored: &Stored, request: &'r CacheRequest) -> Option<&'r [u8]> {
    let range = request.fields.value("range")?;
    let is_same_version = request.fields.value("if-range").is_none_or(|known| {
        let name = if known.starts_with(b"\"") { "etag" } else { "last-modified" };
        stored.head.fields.value(name) == Some(known)
    });
    let has_ranges = stored.head.status == StatusCode::OK && request.method == Method::GET;
    (has_ranges && is_same_version).then_some(range)
}
