//! A request's path as routes see it, and as backends might.

use std::borrow::Cow;
use std::fmt::Write;

use http::Method;

use crate::message::{Fields, RequestHead};

/// These bound what one path can cost. They leave room for one that holds a URL and an encoded URL.
const MAX_READINGS: usize = 128;
const MAX_READINGS_BYTES: usize = 512 << 10;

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
    target.split(|&byte| byte == b'?').next().unwrap_or_default()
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

/// Whether a backend might read one of its segments as `..`.
pub fn may_climb(target: &[u8]) -> bool {
    let path = canonical(without_query(target));
    path.contains("..") && path.replace("%2F", "/").split(['/', '\\', ';']).any(|part| part == "..")
}

/// The strict reading: one spelling for each character, and only `/` separates segments.
pub fn canonical(path: &[u8]) -> Cow<'_, str> {
    respelled(path, b"/?#")
}

/// Decodes each printable character but `%` and those of `left_escaped`, and encodes all others.
fn respelled<'a>(path: &'a [u8], left_escaped: &[u8]) -> Cow<'a, str> {
    if let Ok(text) = std::str::from_utf8(path)
        && path.iter().all(|&byte| byte.is_ascii_graphic() && byte != b'%')
    {
        return text.into();
    }
    let (mut text, mut rest) = (String::with_capacity(path.len()), path);
    while let Some((&first, tail)) = rest.split_first() {
        let digit = |at: usize| char::from(*tail.get(at)?).to_digit(16);
        let escaped = digit(0)
            .zip(digit(1))
            .filter(|_| first == b'%')
            .map(|(high, low)| (high * 16 + low) as u8);
        rest = if escaped.is_some() { &tail[2..] } else { tail };
        let byte = escaped.unwrap_or(first);
        if byte.is_ascii_graphic()
            && byte != b'%'
            && (escaped.is_none() || !left_escaped.contains(&byte))
        {
            text.push(byte.into());
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text.into()
}

/// Whether every backend reads a canonical path as it stands.
pub fn has_one_reading(path: &str) -> bool {
    !path.as_bytes().windows(2).any(|pair| {
        matches!(pair, [_, b'\\' | b';'] | [b'/', b'/' | b'.'] | [b'2', b'F'] | [b'%', b'0'])
    })
}

/// Every way in which a backend might read the path of `target`, each in canonical form; `None` if one
/// climbs above the root, or if there are too many.
///
/// Backends take any of these steps, in any order. Tomcat drops parameters before it decodes, and a
/// Node.js server may resolve dots both before and after. None is taken to decode `%25` twice.
pub fn readings(target: &[u8]) -> Option<Vec<String>> {
    let steps: [fn(&str) -> Option<String>; 9] = [
        |path| Some(path.replace("%2F", "/")),
        |path| Some(path.replace("%2E", ".")),
        |path| Some(path.replace("%3B", ";")),
        |path| Some(path.replace("%5C", "\\")),
        |path| Some(path.replace('\\', "/")),
        |path| Some(without_parameters(path)),
        |path| Some(without_host(path).to_owned()),
        |path| String::from_utf8(simplified(path.as_bytes(), true, Dots::Kept)?).ok(),
        |path| String::from_utf8(simplified(path.as_bytes(), false, Dots::Literal)?).ok(),
    ];
    let mut spellings =
        vec![with_plain_dots_in_names(&respelled(without_query(target), b"/?#.;\\"))];
    let limit = MAX_READINGS.min(MAX_READINGS_BYTES / spellings[0].len().max(1));
    let mut next = 0;
    while next < spellings.len() {
        for step in steps {
            let spelling = step(&spellings[next])?;
            if !spellings.contains(&spelling) {
                spellings.push(spelling);
            }
        }
        if spellings.len() > limit {
            return None;
        }
        next += 1;
    }
    let mut readings: Vec<_> =
        spellings.iter().map(|spelling| canonical(spelling.as_bytes()).into_owned()).collect();
    readings.sort_unstable();
    readings.dedup();
    Some(readings)
}

/// Decodes each `%2E` that cannot be in a dot segment. Left escaped, it would only add readings.
fn with_plain_dots_in_names(path: &str) -> String {
    let mut parts = path.split("%2E");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| {
        text + if part.starts_with(char::is_alphanumeric) { "." } else { "%2E" } + part
    })
}

/// A URL parser that is given `//a/b`, as by Node.js's `new URL(path, base)`, takes `a` for a host.
fn without_host(path: &str) -> &str {
    let Some(rest) = path.strip_prefix("//") else { return path };
    let rest = rest.trim_start_matches('/');
    rest.find('/').map_or("/", |at| &rest[at..])
}

/// Whether a URL parser would take its first segment for a host.
pub fn may_name_host(target: &[u8]) -> bool {
    matches!(target, [b'/', b'/' | b'\\', ..])
}

fn without_parameters(path: &str) -> String {
    path.split('/').filter_map(|segment| segment.split(';').next()).collect::<Vec<_>>().join("/")
}

/// `target` with its slashes merged and its dot segments resolved, as nginx reads it; `None` if it
/// climbs above the root. Every other byte stays.
pub fn resolved(target: &[u8]) -> Option<Vec<u8>> {
    let path = without_query(target);
    Some([&simplified(path, true, Dots::AnySpelling)?, &target[path.len()..]].concat())
}

/// nginx's `$uri`: the path resolved, with `%2F` taken for a slash, and then percent-decoded.
pub fn decoded(target: &[u8]) -> Option<Vec<u8>> {
    let path = canonical(without_query(target)).replace("%2F", "/");
    Some(
        percent_encoding::percent_decode(&simplified(path.as_bytes(), true, Dots::Literal)?)
            .collect(),
    )
}

/// Which dot segments are resolved.
#[derive(Clone, Copy, PartialEq)]
enum Dots {
    Kept,
    Literal,
    AnySpelling,
}

fn simplified(path: &[u8], merges_slashes: bool, dots: Dots) -> Option<Vec<u8>> {
    let (mut kept, mut ends_in_slash) = (Vec::new(), false);
    for segment in path.split(|&byte| byte == b'/').skip(1) {
        ends_in_slash = true;
        let decoded = (dots == Dots::AnySpelling).then(|| canonical(segment));
        match decoded.as_deref().map_or(segment, str::as_bytes) {
            b"" if merges_slashes => {}
            b"." if dots != Dots::Kept => {}
            b".." if dots != Dots::Kept => drop(kept.pop()?),
            _ => {
                kept.push(segment);
                ends_in_slash = false;
            }
        }
    }
    kept.extend(ends_in_slash.then_some(&b""[..]));
    Some([&b"/"[..], &kept.join(&b'/')].concat())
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
