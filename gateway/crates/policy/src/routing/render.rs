//! Fills a template in, with each value escaped for the place that it goes to.

use std::borrow::Cow;
use std::io::Write;

use evenkeel_config::{Part, Template, Variable};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

/// What no URL may hold.
const IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');
/// These two leave `%` alone, for text that is percent-encoded already.
const IN_PATH: &AsciiSet = &IN_URL.add(b'?');
const IN_PARAMETER: &AsciiSet = &IN_URL.add(b'&').add(b'+').add(b';').add(b'=');
const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Text,
    Header,
    Url,
    Html,
    Json,
}

impl Place {
    pub fn of_body(content_type: &str) -> Self {
        let kind = content_type.to_ascii_lowercase();
        if kind.contains("json") || kind.contains("javascript") {
            Self::Json
        } else if kind.contains("html") || kind.contains("xml") {
            Self::Html
        } else {
            Self::Text
        }
    }
}

pub fn render<'t, 'v>(
    template: &'t Template,
    place: Place,
    value_of: impl Fn(&Variable) -> Cow<'v, [u8]>,
) -> Cow<'t, [u8]> {
    if let Some(text) = template.as_literal() {
        return text.as_bytes().into();
    }
    let mut text = Vec::new();
    for part in &template.0 {
        match part {
            Part::Literal(literal) => text.extend_from_slice(literal.as_bytes()),
            Part::Variable { variable, is_raw } => {
                append(&mut text, place, variable, &value_of(variable), *is_raw);
            }
        }
    }
    if place == Place::Url {
        text.pop_if(|last| *last == b'?');
        keep_on_this_host(template, &mut text);
    }
    text.into()
}

/// Writing to memory cannot fail.
fn append(text: &mut Vec<u8>, place: Place, variable: &Variable, value: &[u8], is_raw: bool) {
    match place {
        Place::Url => {
            let set = if is_raw { IN_URL } else { escaped_in_url(text, variable, value) };
            text.extend(percent_encode(value, set).flat_map(str::bytes));
        }
        Place::Header => value.iter().for_each(|&byte| match byte {
            _ if byte.is_ascii_control() && byte != b'\t' => drop(write!(text, "%{byte:02X}")),
            _ => text.push(byte),
        }),
        Place::Html if !is_raw => value.iter().for_each(|&byte| match byte {
            b'<' | b'>' | b'&' | b'"' | b'\'' => drop(write!(text, "&#{byte};")),
            _ => text.push(byte),
        }),
        Place::Json if !is_raw => {
            let quoted = serde_json::Value::from(String::from_utf8_lossy(value)).to_string();
            text.extend_from_slice(&quoted.as_bytes()[1..quoted.len() - 1]);
        }
        _ => text.extend_from_slice(value),
    }
}

/// `before` is the URL so far.
fn escaped_in_url(before: &[u8], variable: &Variable, value: &[u8]) -> &'static AsciiSet {
    let is_in_query = before.iter().any(|byte| b"?#".contains(byte));
    let authority = memchr::memmem::find(before, b"//").map(|at| &before[at + 2..]);
    let is_in_authority = authority.is_some_and(|authority| !authority.contains(&b'/'));
    match variable {
        Variable::Query if matches!(before.last(), Some(b'?' | b'&')) => IN_URL,
        Variable::Group(_) | Variable::Parameter(_) if is_in_query => IN_PARAMETER,
        _ if is_in_query => COMPONENT,
        Variable::Uri | Variable::Target | Variable::Path | Variable::Host => IN_URL,
        // The gateway trusts the service that says where to sign in.
        Variable::Auth(_) if before.is_empty() => IN_URL,
        Variable::Group(_) if !is_in_authority || value.starts_with(b"/") => IN_PATH,
        _ => COMPONENT,
    }
}

/// A browser takes `//a.test` and `/\a.test` for another host. Only the template itself may ask for that.
fn keep_on_this_host(template: &Template, url: &mut Vec<u8>) {
    let is_meant =
        matches!(template.0.first(), Some(Part::Literal(start)) if start.starts_with("//"));
    let slashes = url.iter().take_while(|byte| b"/\\".contains(byte)).count();
    if slashes > 1 && !is_meant {
        url.splice(..slashes, *b"/");
    }
}

#[cfg(test)]
mod tests {
    use super::Place::*;
    use super::*;

    #[test]
    fn a_value_is_escaped_for_its_place() {
        for (place, template, value, expected) in [
            (Url, "https://a.test{uri}", "/a%20b?c=d&e", "https://a.test/a%20b?c=d&e"),
            (Url, "/in?next={uri}&x", "/a%20b?c=d&e", "/in?next=%2Fa%2520b%3Fc%3Dd%26e&x"),
            (Url, "/in?next={uri|raw}", "/a?c=d&é", "/in?next=/a?c=d&%C3%A9"),
            (Url, "/a?{query}", "b=c&d", "/a?b=c&d"),
            (Url, "/a?{query}", "", "/a"),
            (Url, "/a?q={query}", "b=c&d", "/a?q=b%3Dc%26d"),
            (Url, "/a/{1}?b={1}", "x%2F/y?&z", "/a/x%2F/y%3F&z?b=x%2F/y?%26z"),
            (Url, "/{header:a}", "../b c", "/..%2Fb%20c"),
            (Url, "https://a.test{1}", "@b.test/", "https://a.test%40b.test%2F"),
            (Url, "{path}/", "//b.test", "/b.test/"),
            (Url, "/{1}", "\\b.test", "/b.test"),
            (Header, "a {user}", "b\r\n\té", "a b%0D%0A\té"),
            (Html, "<p>{path}", "<a href='x'>", "<p>&#60;a href=&#39;x&#39;&#62;"),
            (Json, r#"{"a": "{path}"}"#, "\"\\", r#"{"a": "\"\\"}"#),
        ] {
            let template = Template::parse(template).unwrap();
            let found = render(&template, place, |_| value.as_bytes().into());
            assert_eq!(String::from_utf8_lossy(&found), expected);
        }
    }
}
