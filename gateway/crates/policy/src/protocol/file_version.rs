//! A file's validators, and the conditional requests that use them (RFC 9110, section 13).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::protocol::message::Fields;

/// The last second of the year 9999, after which HTTP has no dates.
const LATEST_TIME: i64 = 253_402_300_799;

/// What tells one version of a file from another.
#[derive(Clone, Copy)]
pub struct FileVersion {
    /// A number that changes with the file's content.
    pub digest: u64,
    pub size: u64,
    /// The file's modification time, in seconds since 1970.
    pub modified: i64,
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

/// A version of a file, as requests name it.
pub(crate) struct Validators {
    /// A strong tag, with its quotes.
    pub etag: Vec<u8>,
    modified: SystemTime,
    date: FileDate,
}

impl Validators {
    pub fn of(FileVersion { digest, size, modified, date }: FileVersion) -> Self {
        Self {
            etag: format!("\"{digest:016x}-{size:x}\"").into(),
            modified: UNIX_EPOCH + Duration::from_secs(modified.clamp(0, LATEST_TIME) as u64),
            date,
        }
    }

    pub fn last_modified(&self) -> Option<String> {
        (self.date != FileDate::Placeholder).then(|| httpdate::fmt_http_date(self.modified))
    }

    /// Whether the request's `If-Match` or `If-Unmodified-Since` rules this version out.
    pub fn fails_precondition(&self, request: &(impl Fields + ?Sized)) -> bool {
        if request.value("if-match").is_some() {
            return !request.items("if-match").any(|tag| tag == b"*" || tag == self.etag);
        }
        date_in(request, "if-unmodified-since").is_some_and(|since| self.modified > since)
    }

    /// Whether the client has this version already.
    pub fn is_known(&self, request: &(impl Fields + ?Sized)) -> bool {
        if request.value("if-none-match").is_some() {
            let is_own =
                |tag: &[u8]| tag == b"*" || tag.strip_prefix(b"W/").unwrap_or(tag) == self.etag;
            return request.items("if-none-match").any(is_own);
        }
        self.date == FileDate::Genuine
            && date_in(request, "if-modified-since").is_some_and(|since| self.modified <= since)
    }

    /// Whether the part of the file that the client has is of this version, so that it may be sent the
    /// rest (section 13.1.5).
    pub fn is_resumed(&self, request: &(impl Fields + ?Sized)) -> bool {
        let has_genuine_date = self.date == FileDate::Genuine;
        match request.value("if-range") {
            Some(known) if known == self.etag => true,
            Some(_) => has_genuine_date && date_in(request, "if-range") == Some(self.modified),
            None => {
                has_genuine_date
                    || request.value("if-match").is_some()
                    || request.value("if-unmodified-since").is_none()
            }
        }
    }
}

fn date_in(request: &(impl Fields + ?Sized), name: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(std::str::from_utf8(request.value(name)?).ok()?).ok()
}
