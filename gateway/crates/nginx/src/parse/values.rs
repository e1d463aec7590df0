//! nginx's numbers, times, sizes and variables.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};

use crate::parse::directive::{Directive, Loss};
use crate::yaml::Yaml;

const DAY_MS: u64 = 86_400_000;
/// What every time in the configuration may be.
pub const TIMES_MS: RangeInclusive<u64> = 10..=30 * DAY_MS;

/// `text` as the configuration would read it, if it would.
pub fn accepted<T: DeserializeOwned>(text: &str) -> Option<T> {
    T::deserialize(StrDeserializer::<Error>::new(text)).ok()
}

/// `NAME=VALUE`, or `NAME` alone.
pub fn parameter(word: &str) -> (&str, &str) {
    word.split_once('=').unwrap_or((word, ""))
}

pub fn number(directive: &Directive, text: &str) -> Result<u64> {
    text.parse().map_err(|_| directive.invalid("needs a whole number"))
}

pub fn clamped(directive: &Directive, value: u64, range: RangeInclusive<u64>) -> u64 {
    let nearest = value.clamp(*range.start(), *range.end());
    if nearest != value {
        directive.remark(Loss::Changed, "has a value out of range; the nearest allowed is used");
    }
    nearest
}

/// A bare number is seconds.
pub fn milliseconds(directive: &Directive, text: &str) -> Result<u64> {
    let invalid = || directive.invalid("needs a time such as 30s");
    let (mut rest, mut total) = (text.trim(), None::<u64>);
    while !rest.is_empty() {
        let (count, tail) = split_number(rest).ok_or_else(invalid)?;
        let (unit, tail) = tail.split_at(tail.find(char::is_numeric).unwrap_or(tail.len()));
        let unit = match unit.trim() {
            "ms" => 1,
            "" | "s" => 1_000,
            "m" => 60_000,
            "h" => 3_600_000,
            "d" => DAY_MS,
            "w" => 7 * DAY_MS,
            "M" => 30 * DAY_MS,
            "y" => 365 * DAY_MS,
            _ => return Err(invalid()),
        };
        total = Some(total.unwrap_or(0).saturating_add(count.saturating_mul(unit)));
        rest = tail;
    }
    total.ok_or_else(invalid)
}

/// In milliseconds, within [`TIMES_MS`].
pub fn timeout(directive: &Directive, text: &str) -> Result<u64> {
    Ok(clamped(directive, milliseconds(directive, text)?, TIMES_MS))
}

pub fn time_to_yaml(milliseconds: u64) -> Yaml {
    let time = humantime::format_duration(Duration::from_millis(milliseconds));
    time.to_string().replace(' ', "").into()
}

/// A number of bytes, and its spelling in the gateway's files.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub bytes: u64,
    pub text: String,
}

impl Size {
    /// nginx's default `client_max_body_size`.
    pub fn default_body_limit() -> Self {
        Self { bytes: 1 << 20, text: "1MiB".into() }
    }
}

/// `None` for 0, which is no limit.
pub fn size_limit(directive: &Directive) -> Result<Option<Size>> {
    size(directive, directive.only()?)
}

/// `None` for 0.
pub fn size(directive: &Directive, text: &str) -> Result<Option<Size>> {
    let invalid = || directive.invalid("needs a size such as 10m");
    let (count, unit) = split_number(text).ok_or_else(invalid)?;
    let (unit, shift) = match unit {
        "" => ("B", 0),
        "k" | "K" => ("KiB", 10),
        "m" | "M" => ("MiB", 20),
        "g" | "G" => ("GiB", 30),
        _ => return Err(invalid()),
    };
    let count = clamped(directive, count, 0..=1 << (50 - shift));
    Ok((count > 0).then(|| Size { bytes: count << shift, text: format!("{count}{unit}") }))
}

fn split_number(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    Some((text[..text.len() - rest.len()].parse().ok()?, rest))
}

/// `${name}` as `$name`, wherever that means the same.
pub fn without_braces(text: &str) -> String {
    let mut parts = text.split("${");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once('}') {
            Some((name, rest)) if !rest.starts_with(is_in_name) => plain.extend(["$", name, rest]),
            _ => plain.extend(["${", part]),
        }
    }
    plain
}

/// `NAME`, if `text` is the one variable `PREFIXNAME`, as `$http_` and `accept` make `$http_accept`.
pub fn variable_suffix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.strip_prefix(prefix).filter(|name| !name.is_empty() && name.chars().all(is_in_name))
}

pub fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Whether `text` is fit for a `Host` header, and has no variable in it.
pub fn is_host(text: &str) -> bool {
    !text.contains(['@', '$']) && text.parse::<http::uri::Authority>().is_ok()
}
