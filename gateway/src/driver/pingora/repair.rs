//! Targets that nginx serves, in the spelling that the parsers take.

use bytes::BytesMut;
use evenkeel_policy::destination;
use evenkeel_policy::message::{Fields, RequestHead, is_among};
use http::Version;
use percent_encoding::{AsciiSet, percent_encode};

/// The `http` crate refuses these. Bytes above ASCII are always encoded.
const IN_PATH: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'`');
const IN_QUERY: &AsciiSet = &AsciiSet::EMPTY.add(b'<').add(b'>').add(b'"');

fn encode(into: &mut BytesMut, bytes: &[u8], set: &'static AsciiSet) {
    percent_encode(bytes, set).for_each(|part| into.extend_from_slice(part.as_bytes()));
}

/// `input` with its target percent-encoded, if that is not UTF-8 as `httparse` needs.
pub fn with_utf8_target(input: &[u8]) -> Option<BytesMut> {
    let mut words = input.splitn(3, |&byte| byte == b' ');
    let (method, target, rest) = (words.next()?, words.next()?, words.next()?);
    str::from_utf8(target).err()?;
    let mut repaired = BytesMut::from(&[method, b" "].concat()[..]);
    encode(&mut repaired, target, &AsciiSet::EMPTY);
    repaired.extend_from_slice(&[b" ", rest].concat());
    Some(repaired)
}

/// Another head for a valid one that Pingora would refuse: one with a byte in its target that should
/// have been encoded, or with a URL for a target, whose host then replaces `Host`.
pub fn for_pingora(head: &RequestHead<'_, impl Fields + ?Sized>) -> Option<BytesMut> {
    let (authority, target) = destination(head)?;
    let is_absolute = !matches!(head.target, [b'/' | b'*', ..]);
    let (path, query) = target.split_at(memchr::memchr(b'?', &target).unwrap_or(target.len()));
    let is_taken = memchr::memchr3(b'<', b'>', b'`', path).is_none()
        && memchr::memchr3(b'<', b'>', b'"', query).is_none();
    if is_taken && !is_absolute {
        return None;
    }
    let mut repaired = BytesMut::from(&*format!("{} ", head.method));
    if is_taken {
        repaired.extend_from_slice(&target);
    } else {
        encode(&mut repaired, path, IN_PATH);
        encode(&mut repaired, query, IN_QUERY);
    }
    let version = if head.version == Version::HTTP_10 { " HTTP/1.0\r\n" } else { " HTTP/1.1\r\n" };
    repaired.extend_from_slice(version.as_bytes());
    let kept = head.fields.lines().filter(|(name, _)| !is_absolute || !is_among(name, &["host"]));
    for (name, value) in
        is_absolute.then_some(("Host", authority.as_bytes())).into_iter().chain(kept)
    {
        repaired.extend_from_slice(&[name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    repaired.extend_from_slice(b"\r\n");
    Some(repaired)
}
