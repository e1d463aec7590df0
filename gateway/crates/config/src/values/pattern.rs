//! Regular expressions. They run in linear time, on bytes.

mod literals;

use std::fmt;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Look};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

pub use self::literals::Literals;
use crate::values::shapes::Verbatim;

const MAX_COMPILED_BYTES: usize = 256 << 10;
/// Of each thread's cache of states, for each regex.
const MAX_CACHE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", example = &"^/api/([0-9]+)/")]
pub struct Pattern(pub Regex);

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut builder = RegexBuilder::new(text);
        builder.unicode(false).size_limit(MAX_COMPILED_BYTES).dfa_size_limit(MAX_CACHE_BYTES);
        builder.build().map(Self).map_err(|error| {
            // The lines before the last quote the regex, which may hold a secret.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("not a valid regex: {cause}")
        })
    }

    /// One regex that matches wherever one of `texts` does.
    pub fn any_of(texts: &[&str]) -> Result<Self, String> {
        if let [only] = texts {
            return Self::parse(only);
        }
        // Each must be whole by itself, or its parentheses could pair with another's.
        if let Some(faulty) = texts.iter().find(|text| syntax_of(text).is_none()) {
            return Self::parse(faulty);
        }
        Self::parse(&texts.iter().map(|text| format!("(?:{text})")).collect::<Vec<_>>().join("|"))
    }

    /// The same regex in any letter case; `None` if that would be too large.
    pub fn in_any_case(&self) -> Option<Self> {
        Self::parse(&format!("(?i){self}")).ok()
    }

    /// What every path that it matches starts with, letter case aside: `/api/v` for `^/api/v[12]`. It is
    /// empty if the regex is not anchored, and ends before anything that a path may spell in two ways.
    pub(crate) fn literal_start(&self) -> String {
        let Some(hir) = self.syntax() else { return String::new() };
        let mut start = Vec::new();
        if hir.properties().look_set_prefix().contains(Look::Start) {
            read_literal(&hir, &mut start);
        }
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/-_.~".contains(byte);
        let start: String = start.into_iter().take_while(is_plain).map(char::from).collect();
        if start.starts_with('/') { start.trim_end_matches('.').into() } else { String::new() }
    }

    /// Every match contains one literal of each of these sets, the case of ASCII letters aside.
    pub fn required_literals(&self) -> Vec<Literals> {
        self.syntax().as_ref().map(literals::required).unwrap_or_default()
    }

    fn syntax(&self) -> Option<Hir> {
        syntax_of(self.0.as_str())
    }

    pub fn has_group(&self, name: &str, takes_numbers: bool) -> bool {
        match name.parse::<usize>() {
            Ok(number) => takes_numbers && number < self.0.captures_len(),
            Err(_) => self.0.capture_names().any(|own| own == Some(name)),
        }
    }
}

fn syntax_of(regex: &str) -> Option<Hir> {
    ParserBuilder::new().unicode(false).utf8(false).build().parse(regex).ok()
}

/// Adds the literal text that `hir` starts with to `text`, and returns whether that was all of `hir`.
fn read_literal(hir: &Hir, text: &mut Vec<u8>) -> bool {
    match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => {}
        HirKind::Literal(literal) => text.extend(&literal.0),
        HirKind::Capture(group) => return read_literal(&group.sub, text),
        HirKind::Concat(parts) => return parts.iter().all(|part| read_literal(part, text)),
        // One letter in either case.
        HirKind::Class(Class::Bytes(class)) => {
            let bytes = class.iter().flat_map(|range| range.start()..=range.end());
            match bytes.take(3).collect::<Vec<_>>()[..] {
                [upper, lower] if upper.eq_ignore_ascii_case(&lower) => text.push(lower),
                _ => return false,
            }
        }
        _ => return false,
    }
    true
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Verbatim::deserialize(deserializer)?.0).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_regex_of_a_list_stands_alone() {
        let list = Pattern::any_of(&["(?i)^a$", "^b$"]).unwrap();
        assert_eq!(
            ["A", "b", "B"].map(|text| list.0.is_match(text.as_bytes())),
            [true, true, false]
        );
        assert!(Pattern::any_of(&["(a", "b)"]).is_err());
    }

    #[test]
    fn only_an_anchored_regex_has_a_literal_start() {
        for (regex, expected) in [
            ("^/ws$", "/ws"),
            ("(?i)^/Admin/(.*)", "/admin/"),
            ("^(/api/v)[12]", "/api/v"),
            ("^/users?", "/user"),
            ("^/a;b", "/a"),
            (r"^/a/\.", "/a/"),
            ("^/a|/b", ""),
            ("(^/a)?/b", ""),
            ("(?m)^/a", ""),
            ("/a", ""),
        ] {
            assert_eq!(Pattern::parse(regex).unwrap().literal_start(), expected, "{regex}");
        }
    }
}
