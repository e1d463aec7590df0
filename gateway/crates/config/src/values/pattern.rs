//! Regular expressions. They run in linear time, on bytes.

use std::fmt;

use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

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

    /// The same regex in any letter case; `None` if that would be too large.
    pub fn in_any_case(&self) -> Option<Self> {
        Self::parse(&format!("(?i){self}")).ok()
    }

    pub(crate) fn has_group(&self, name: &str, takes_numbers: bool) -> bool {
        match name.parse::<usize>() {
            Ok(number) => takes_numbers && number < self.0.captures_len(),
            Err(_) => self.0.capture_names().any(|own| own == Some(name)),
        }
    }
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
