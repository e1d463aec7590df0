//! A request's target: its parts, and the plain spellings of its path.

use std::borrow::Cow;

use http::Method;
use percent_encoding::{percent_decode, percent_encode_byte};

use crate::protocol::message::{Fields, RequestHead};

/// The host that a request is for, and its path and query; `None` for a target that is no URL.
pub fn destination<'a>(
    request: &RequestHead<'a, impl Fields + ?Sized>,
) -> Option<(&'a str, Cow<'a, [u8]>)> {
    let (host, target) = destination_bytes(request)?;
    Some((std::str::from_utf8(host).unwrap_or_default(), target))
}

/// As [`destination`], and cheaper, for a caller that only copies the host.
pub fn destination_bytes<'a>(
    request: &RequestHead<'a, impl Fields + ?Sized>,
) -> Option<(&'a [u8], Cow<'a, [u8]>)> {
    let (in_target, target) = match request.target {
        b"*" if request.method == Method::OPTIONS => (None, b"/"[..].into()),
        raw => split_target(raw)?,
    };
    let in_field = || request.fields.value("host").filter(|host| host.is_ascii());
    let host = in_target.or(request.authority).map(str::as_bytes).or_else(in_field);
    Some((host.unwrap_or_default(), target))
}

/// Splits a request target into its authority, if it is in absolute form, and its path and query.
/// `None` if it is neither that nor in origin form.
pub fn split_target(target: &[u8]) -> Option<(Option<&str>, Cow<'_, [u8]>)> {
    if target.starts_with(b"/") {
        return Some((None, target.into()));
    }
    let has_scheme =
        |scheme: &&[u8]| target.get(..scheme.len()).is_some_and(|s| s.eq_ignore_ascii_case(scheme));
    let rest = &target[[&b"http://"[..], b"https://"].into_iter().find(has_scheme)?.len()..];
    let (authority, rest) =
        rest.split_at(rest.iter().position(|byte| b"/?".contains(byte)).unwrap_or(rest.len()));
    let rest = if rest.starts_with(b"/") { rest.into() } else { [b"/", rest].concat().into() };
    Some((Some(std::str::from_utf8(authority).ok()?), rest))
}

pub fn without_query(target: &[u8]) -> &[u8] {
    &target[..memchr::memchr(b'?', target).unwrap_or(target.len())]
}

/// Without the `?`.
pub fn query(target: &[u8]) -> &[u8] {
    target.get(without_query(target).len() + 1..).unwrap_or_default()
}

/// Where the byte at `index` of the decoded `text` starts in the encoded one.
pub fn offset_of(text: &[u8], index: usize) -> usize {
    (0..index).fold(0, |at, _| match text.get(at..) {
        Some([b'%', high, low, ..]) if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => {
            at + 3
        }
        _ => (at + 1).min(text.len()),
    })
}

/// The path with one spelling for each character. Every printable character is decoded but `%`, `/`, `?`
/// and `#`, and all others are encoded.
pub fn canonical(path: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = std::str::from_utf8(path)
        && path.iter().all(|&byte| byte.is_ascii_graphic() && byte != b'%')
    {
        return text.into();
    }
    let (mut text, mut rest) = (String::with_capacity(path.len()), path);
    while let Some((&first, tail)) = rest.split_first() {
        let digit = |at: usize| char::from(*tail.get(at)?).to_digit(16);
        let escape = || Some((digit(0)? * 16 + digit(1)?) as u8);
        let escaped = if first == b'%' { escape() } else { None };
        rest = if escaped.is_some() { &tail[2..] } else { tail };
        let byte = escaped.unwrap_or(first);
        if byte.is_ascii_graphic() && byte != b'%' && !matches!(escaped, Some(b'/' | b'?' | b'#')) {
            text.push(byte.into());
        } else {
            text.push_str(percent_encode_byte(byte));
        }
    }
    text.into()
}

/// Whether all backends divide a canonical path into the same segments, and it has no control character.
pub fn has_one_reading(path: &str) -> bool {
    let path = path.as_bytes();
    !path.iter().enumerate().any(|(at, byte)| match byte {
        b'\\' | b';' | b'#' => true,
        b'/' => match path[at + 1..] {
            // No backend takes a name such as `.well-known` for a dot segment.
            [b'.', next, ..] => !next.is_ascii_alphanumeric(),
            [b'/' | b'.', ..] => true,
            _ => false,
        },
        b'%' => matches!(path[at + 1..], [b'0', ..] | [b'2', b'F', ..]),
        _ => false,
    })
}

/// `target` with its slashes merged and its dot segments resolved; `None` if it climbs above the root.
/// Every other byte stays.
pub fn resolved(target: &[u8]) -> Option<Vec<u8>> {
    let path = without_query(target);
    let mut kept = Vec::with_capacity(target.len());
    let mut ends_in_slash = false;
    for segment in path.split(|&byte| byte == b'/').skip(1) {
        let dots = dots_in(segment);
        ends_in_slash = dots.is_some();
        match dots {
            Some(2) => kept.truncate(kept.iter().rposition(|&byte| byte == b'/')?),
            Some(_) => {}
            None => {
                kept.push(b'/');
                kept.extend_from_slice(segment);
            }
        }
    }
    kept.extend((ends_in_slash || kept.is_empty()).then_some(b'/'));
    kept.extend_from_slice(&target[path.len()..]);
    Some(kept)
}

/// How many dots an empty segment, `.` or `..` has, in any spelling. `None` for any other segment.
fn dots_in(mut segment: &[u8]) -> Option<u8> {
    for count in 0..=2 {
        segment = match segment {
            [] => return Some(count),
            [b'.', rest @ ..] | [b'%', b'2', b'e' | b'E', rest @ ..] => rest,
            _ => break,
        };
    }
    None
}

/// nginx's `$uri`: the path resolved, with `%2F` taken for a slash, and then percent-decoded.
pub fn decoded(target: &[u8]) -> Option<Vec<u8>> {
    let path = canonical(without_query(target)).replace("%2F", "/");
    Some(percent_decode(&resolved(path.as_bytes())?).collect())
}

/// `target` without its first `count` segments.
pub fn strip_segments(target: &[u8], count: usize) -> Vec<u8> {
    let path = without_query(target);
    let slashes = path.iter().enumerate().filter(|&(_, &byte)| byte == b'/');
    match slashes.map(|(at, _)| at).nth(count) {
        Some(at) => target[at..].to_vec(),
        None => [b"/", &target[path.len()..]].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_are_split_and_stripped() {
        let split = |target: &'static str| {
            split_target(target.as_bytes()).map(|(host, rest)| (host, rest.into_owned()))
        };
        assert_eq!(split("/a?b"), Some((None, b"/a?b".to_vec())));
        assert_eq!(split("HTTP://a.test:81?b"), Some((Some("a.test:81"), b"/?b".to_vec())));
        assert_eq!(split("a/b"), None);
        for (target, stripped) in
            [("/v%31/a%2Fb?c=/d", "/a%2Fb?c=/d"), ("/v1?c=/d", "/?c=/d"), ("/v1/", "/")]
        {
            assert_eq!(strip_segments(target.as_bytes(), 1), stripped.as_bytes());
        }
    }

    #[test]
    fn each_character_has_one_spelling() {
        assert_eq!(
            canonical("/%61%2fé%c3%a9%20%zz%25%".as_bytes()),
            "/a%2F%C3%A9%C3%A9%20%25zz%25%25"
        );
    }

    #[test]
    fn resolving_keeps_every_other_byte() {
        for (target, expected) in [
            ("//a/./%62//c%2F/?d=/../", Some("/a/%62/c%2F/?d=/../")),
            ("/a/b/%2e%2E", Some("/a/")),
            ("/a/..", Some("/")),
            ("/a/...", Some("/a/...")),
            ("/a//../..", None),
        ] {
            assert_eq!(resolved(target.as_bytes()), expected.map(Vec::from), "{target}");
        }
    }
}
