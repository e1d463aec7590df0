//! The value of `X-Accel-Redirect`: a path and a query, which backends write with or without escapes.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use crate::protocol::path;

pub const ACCEL_REDIRECT: &str = "x-accel-redirect";

const ESCAPED_IN_QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_QUERY
    .add(b'%')
    .add(b'?')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// The request target that `value` names. As in nginx, the path is decoded once, and may then have neither
/// a `..` segment nor a NUL. `None` if it has, or if it is not a path.
pub fn parse(value: &[u8]) -> Option<Vec<u8>> {
    let (written, query) = value.split_at(path::without_query(value).len());
    let decoded: Vec<u8> = percent_decode(written).collect();
    let climbs = decoded.split(|&byte| byte == b'/').any(|segment| segment == b"..");
    if climbs || decoded.contains(&0) || !written.starts_with(b"/") {
        return None;
    }
    let path = percent_encode(&decoded, ESCAPED_IN_PATH);
    path::resolved(format!("{path}{}", percent_encode(query, ESCAPED_IN_QUERY)).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_decoded_once_and_may_not_climb() {
        for (value, target) in [
            ("/a b/é#1?c d=%2F../#", Some("/a%20b/%C3%A9%231?c%20d=%2F../%23")),
            ("/a%2Fb%3F%2541/100%", Some("/a/b%3F%2541/100%25")),
            ("//a/./b..", Some("/a/b..")),
            ("/a/../a/b", None),
            ("/a%2F%2e%2E", None),
            ("/a%00", None),
            ("http://a.test/b", None),
            ("", None),
        ] {
            assert_eq!(parse(value.as_bytes()), target.map(Vec::from), "{value}");
        }
    }
}
