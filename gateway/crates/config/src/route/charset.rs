//! `charset` and `charset_types`, in `response_headers`.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::shorten;
use crate::route::compression::{MediaRange, starts_with};
use crate::values::from_text;
use crate::values::shapes::Many;

/// A charset, and the media types that it is added to.
#[derive(Clone, Debug)]
pub struct Charset {
    pub name: CharsetName,
    /// `None` stands for text and JavaScript.
    pub types: Option<Many<MediaRange>>,
}

/// The name of a charset.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", example = &"utf-8")]
pub struct CharsetName(String);

impl Charset {
    /// `None` if `content_type` has a charset already, or is not among the types.
    pub fn name_for(&self, content_type: &[u8]) -> Option<&str> {
        let mut parts = content_type.split(|&byte| byte == b';').map(<[u8]>::trim_ascii);
        let kind = parts.next()?;
        let is_included = match &self.types {
            Some(ranges) => ranges.iter().any(|range| range.includes(kind)),
            None => {
                starts_with(kind, "text/") || kind.eq_ignore_ascii_case(b"application/javascript")
            }
        };
        (is_included && !parts.any(|part| starts_with(part, "charset="))).then_some(&self.name.0)
    }
}

impl<'de> Deserialize<'de> for CharsetName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
            if !text.is_empty() && text.chars().all(is_allowed) {
                Ok(Self(text.into()))
            } else {
                Err(format!("`{}` is not a charset's name, such as utf-8", shorten(text)))
            }
        })
    }
}
