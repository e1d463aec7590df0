//! A file's validators, and the conditional requests that use them (RFC 9110, section 13).

use http::Request;

use crate::protocol::message::{Fields, RequestHead};

/// What tells one version of a file from another.
pub struct FileVersion {
    /// A strong tag, with its quotes.
    pub etag: String,
    pub date: FileDate,
}

/// How far a file's modification time can be trusted.
#[derive(Clone, Copy, PartialEq)]
pub enum FileDate {
    /// The date is the time when the file was written.
    Genuine,
    /// A tool such as tar or rsync has set the date, so another version of the file may have the same.
    Copied,
    /// The date is the placeholder of a reproducible build. Browsers would take the file to be decades old, and
    /// keep it for years without asking.
    Placeholder,
}

impl FileVersion {
    /// The request for the file's reader, which knows ranges and dates but not this version's tag. `None` if
    /// `If-Match` fails.
    pub(crate) fn request_for_reader(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        has_range: bool,
    ) -> Option<Request<()>> {
        let (fields, etag) = (request.fields, self.etag.as_bytes());
        let mut passed = Vec::from_iter(has_range.then_some("range"));
        let mut builder = Request::builder().method(request.method);
        if fields.value("if-match").is_none() {
            passed.push("if-unmodified-since");
        } else if !fields.items("if-match").any(|tag| tag == b"*" || tag == etag) {
            return None;
        }
        let is_known = |tag: &[u8]| tag == b"*" || tag.strip_prefix(b"W/").unwrap_or(tag) == etag;
        if fields.items("if-none-match").any(is_known) {
            builder = builder.header("if-none-match", "*");
        } else if fields.value("if-none-match").is_none() && self.date == FileDate::Genuine {
            passed.push("if-modified-since");
        }
        for name in passed {
            builder =
                fields.values_of(name).fold(builder, |builder, value| builder.header(name, value));
        }
        Some(builder.body(()).unwrap_or_default())
    }

    /// Whether the part of the file that the client has is of this version, so that it may be sent the
    /// rest (section 13.1.5). `response` has the file's date.
    pub(crate) fn is_resumed(
        &self,
        request: &(impl Fields + ?Sized),
        response: &impl Fields,
    ) -> bool {
        let has_genuine_date = self.date == FileDate::Genuine;
        match request.value("if-range") {
            Some(known) if known == self.etag.as_bytes() => true,
            Some(known) => has_genuine_date && response.value("last-modified") == Some(known),
            None => {
                has_genuine_date
                    || request.value("if-match").is_some()
                    || request.value("if-unmodified-since").is_none()
            }
        }
    }
}
