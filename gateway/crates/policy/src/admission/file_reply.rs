//! The head of the answer to a GET or HEAD for a file: its validators, its range and its coding.

use std::path::Path;

use evenkeel_config::{CompressedTypes, Files};
use http::Method;

use crate::edits::compression::may_resume_compressed;
use crate::edits::reply::{FilePart, Reply, ReplyKind};
use crate::protocol::byte_range::ByteRange;
use crate::protocol::content_coding::Coding;
use crate::protocol::file_version::{FileVersion, Validators};
use crate::protocol::message::{Fields, RequestHead};

const MAX_FIELDS: usize = 8;

/// The file that answers a request.
pub struct ChosenFile<'a> {
    /// The plain file's path, which gives the type.
    pub name: &'a Path,
    /// The type that a redirecting backend has given, which comes before that of the name.
    pub content_type: Option<&'a str>,
    /// The version of what is sent, which is a precompressed form if there is a `coding`.
    pub version: FileVersion,
    pub coding: Option<Coding>,
    pub is_fallback: bool,
}

impl ChosenFile<'_> {
    /// The head of a 200, a 206 or a 304. The error is a 412 or a 416.
    pub fn reply(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        files: &Files,
        compressed: &CompressedTypes,
    ) -> Result<Reply, Reply> {
        let validators = Validators::of(self.version);
        if validators.fails_precondition(request.fields) {
            return Err(Reply::status(412));
        }
        let mut part = FilePart {
            offset: 0,
            length: 0,
            is_precompressed: self.coding.is_some(),
            is_fallback: self.is_fallback,
        };
        let mut reply = if validators.is_known(request.fields) {
            Reply::status(304)
        } else {
            self.with_content(request.fields, &validators, compressed, &mut part)?
        };
        if request.method == Method::HEAD {
            part.length = 0;
        }
        if files.precompressed {
            reply = reply.with("Vary", "Accept-Encoding");
        }
        if let Some(date) = validators.last_modified() {
            reply = reply.with("Last-Modified", date);
        }
        reply.kind = ReplyKind::File(part);
        Ok(reply.with("ETag", validators.etag))
    }

    /// Begins a 200 or a 206, and sets the `part` that it sends.
    fn with_content(
        &self,
        request: &(impl Fields + ?Sized),
        validators: &Validators,
        compressed: &CompressedTypes,
        part: &mut FilePart,
    ) -> Result<Reply, Reply> {
        let size = self.version.size;
        let kind = self.content_type.or_else(|| type_of(self.name));
        let kind = kind.unwrap_or("application/octet-stream");
        let would_mix_codings = || {
            (self.coding.is_some() || compressed.includes(kind.as_bytes()))
                && may_resume_compressed(request)
        };
        let asked = request
            .value("range")
            .filter(|_| validators.is_resumed(request) && !would_mix_codings());
        let (mut reply, range) = match asked.map(|value| ByteRange::of(value, size)) {
            None | Some(ByteRange::Whole) => (Reply::status(200), 0..size),
            Some(ByteRange::Part(range)) => {
                let text = format!("bytes {}-{}/{size}", range.start, range.end - 1);
                (Reply::status(206).with("Content-Range", text), range)
            }
            Some(ByteRange::Unsatisfiable) => {
                return Err(Reply::status(416).with("Content-Range", format!("bytes */{size}")));
            }
        };
        part.offset = range.start;
        part.length = range.end - range.start;
        reply.fields.reserve(MAX_FIELDS);
        if let Some(coding) = self.coding {
            reply = reply.with("Content-Encoding", coding.name());
        }
        Ok(reply
            .with("Content-Type", kind)
            .with("Content-Length", itoa::Buffer::new().format(part.length))
            .with("Accept-Ranges", "bytes"))
    }
}

/// The media type of a file. The table's type for WOFF is one that RFC 8081 has replaced.
fn type_of(name: &Path) -> Option<&'static str> {
    match mime_guess::from_path(name).first_raw()? {
        "application/font-woff" => Some("font/woff"),
        kind => Some(kind),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn web_fonts_have_their_registered_types() {
        let types = ["a.woff", "a.woff2"].map(|name| type_of(Path::new(name)));
        assert_eq!(types, [Some("font/woff"), Some("font/woff2")]);
    }
}
