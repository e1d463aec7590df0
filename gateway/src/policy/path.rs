//! A request's path as routes see it. The backend still gets the bytes that the client sent.
//!
//! Backends differ over what `%2F`, `\`, `//` and `;` mean. So a path is read in the strictest and
//! the loosest ways, and is served only if all readings lead to the same route.

use std::borrow::Cow;
use std::fmt::Write;

use http::Method;

use crate::message::{Fields, RequestHead};

/// The host that a request is for, and its path and query; `None` for a target that is no URL.
pub fn destination<'a>(
    request: &RequestHead<'a, impl Fields + ?Sized>,
) -> Option<(&'a str, Cow<'a, [u8]>)> {
    let (in_target, target) = match request.target {
        b"*" if request.method == Method::OPTIONS => (None, b"/"[..].into()),
        raw => split_target(raw)?,
    };
    let in_field = || {
        let host = request.fields.value("host").filter(|host| host.is_ascii())?;
        std::str::from_utf8(host).ok()
    };
    Some((in_target.or(request.authority).or_else(in_field).unwrap_or_default(), target))
}

/// Splits a request target into its authority, if it is in absolute form, and its path and query.
/// `None` if it is neither that nor in origin form.
fn split_target(target: &[u8]) -> Option<(Option<&str>, Cow<'_, [u8]>)> {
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

/// The strict reading: one spelling for each character, and only `/` separates segments.
pub fn canonical(path: &[u8]) -> Cow<'_, str> {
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
        if byte.is_ascii_graphic() && byte != b'%' && (escaped.is_none() || !b"/?#".contains(&byte))
        {
            text.push(byte.into());
        } else {
            let _ = write!(text, "%{byte:02X}");
        }
    }
    text.into()
}

/// The loose readings of a canonical path: with `;` parameters dropped last, and dropped first as
/// Tomcat does. `None` if either has a dot segment, or there is a fragment or a NUL.
pub fn loose_readings(path: &str) -> Option<[Cow<'_, str>; 2]> {
    let last = loosened(path)?;
    if !path.contains(';') {
        return Some([last, path.into()]);
    }
    let names: Vec<_> = path.split('/').filter_map(|segment| segment.split(';').next()).collect();
    Some([last, loosened(&names.join("/"))?.into_owned().into()])
}

fn loosened(path: &str) -> Option<Cow<'_, str>> {
    if !path.contains(['%', '\\', ';', '#']) && !path.contains("//") && !path.contains("/.") {
        return Some(path.into());
    }
    if path.contains('#') || path.contains("%00") {
        return None;
    }
    let mut loose = String::with_capacity(path.len());
    for segment in path.split(['/', '\\']).flat_map(|part| part.split("%2F")) {
        match segment.split(';').next().unwrap_or_default() {
            "" => {}
            "." | ".." => return None,
            name => loose.extend(["/", name]),
        }
    }
    Some(loose.into())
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
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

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

    /// A backend that decodes everything and is lenient about separators.
    fn as_a_backend_reads(path: &str) -> Vec<Vec<u8>> {
        let decoded: Vec<u8> = percent_encoding::percent_decode_str(path).collect();
        let segments = decoded.split(|byte| b"/\\".contains(byte));
        let names =
            segments.map(|segment| segment.split(|&byte| byte == b';').next().unwrap().to_vec());
        names.filter(|name| !name.is_empty()).collect()
    }

    proptest! {
        #![proptest_config(seeded(5_000))]

        #[test]
        fn the_loose_reading_is_the_lenient_backends(path in r"/(a|\.|/|\\|;|%|2|%2[eEfF5]|%5c|%3b|%61|é){0,10}") {
            let read = as_a_backend_reads(&path);
            let strict = canonical(path.as_bytes());
            prop_assert_eq!(&canonical(strict.as_bytes()), &strict);
            match loosened(&strict) {
                Some(loose) => prop_assert_eq!(as_a_backend_reads(&loose), read.clone()),
                None => prop_assert!(read.iter().any(|name| name == b"." || name == b"..")),
            }
            prop_assert!(loosened(&strict).is_none() || read.iter().all(|name| name != b".."));
        }
    }
}
