//! Pingora and `h2` keep a target in the `http` crate's `Uri`, which refuses some bytes that nginx serves.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, percent_encode};

/// The bytes that `Uri` refuses. Where there is one, bytes above ASCII are encoded too.
const IN_PATH: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'`');
const IN_QUERY: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'"');

/// `target`, percent-encoded if `Uri` would refuse it as it is.
pub fn encoded_target(target: &[u8]) -> Cow<'_, [u8]> {
    let (path, query) = target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()));
    if memchr::memchr3(b'<', b'>', b'`', path).is_none()
        && memchr::memchr3(b'<', b'>', b'"', query).is_none()
    {
        return target.into();
    }
    percent_encode(path, IN_PATH)
        .chain(percent_encode(query, IN_QUERY))
        .flat_map(str::bytes)
        .collect()
}
