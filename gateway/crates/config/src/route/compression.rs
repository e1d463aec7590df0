//! A route's `compression`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::shorten;
use crate::values::from_text;
use crate::values::grpc_type::GrpcType;
use crate::values::shapes::{Many, TextOrMap};

/// The default types, besides text, JSON, XML and JavaScript. WOFF fonts are compressed already.
const WASM_AND_FONTS: [&str; 11] = [
    "application/wasm",
    "font/ttf",
    "font/otf",
    "font/sfnt",
    "font/collection",
    "font/opentype",
    "application/font-sfnt",
    "application/vnd.ms-fontobject",
    "application/x-font-ttf",
    "application/x-font-otf",
    "application/x-font-opentype",
];

/// Which of a route's responses are compressed, by their media types.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "TextOrMap<bool, CompressionKeys>")]
pub enum CompressedTypes {
    #[default]
    None,
    Usual,
    Listed(Arc<[MediaRange]>),
}

#[derive(Deserialize, JsonSchema)]
struct CompressionKeys {
    /// The types to compress in place of the default ones, as in `[text/*, application/json]`.
    types: Option<Many<MediaRange>>,
}

/// A media type, `TYPE/*` for all its subtypes, or `*/*`.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", example = &"application/json")]
pub struct MediaRange(String);

impl From<TextOrMap<bool, CompressionKeys>> for CompressedTypes {
    fn from(written: TextOrMap<bool, CompressionKeys>) -> Self {
        match written {
            TextOrMap::Text(false) => Self::None,
            TextOrMap::Text(true) | TextOrMap::Map(CompressionKeys { types: None }) => Self::Usual,
            TextOrMap::Map(CompressionKeys { types: Some(types) }) if types.is_empty() => {
                Self::None
            }
            TextOrMap::Map(CompressionKeys { types: Some(types) }) => Self::Listed(types.0.into()),
        }
    }
}

impl CompressedTypes {
    pub fn is_on(&self) -> bool {
        !matches!(self, Self::None)
    }

    /// Whether a response with this `Content-Type` is compressed. Server-sent events and gRPC never are.
    pub fn includes(&self, content_type: &[u8]) -> bool {
        let kind = content_type.split(|&byte| byte == b';').next().unwrap_or_default().trim_ascii();
        let is_included = match self {
            Self::None => false,
            Self::Usual => {
                starts_with(kind, "text/")
                    || ["json", "xml", "javascript"].iter().any(|end| ends_with(kind, end))
                    || WASM_AND_FONTS.iter().any(|own| kind.eq_ignore_ascii_case(own.as_bytes()))
            }
            Self::Listed(ranges) => ranges.iter().any(|range| range.includes(kind)),
        };
        is_included
            && !kind.eq_ignore_ascii_case(b"text/event-stream")
            && GrpcType::of(kind).is_none()
    }
}

impl MediaRange {
    pub(super) fn includes(&self, kind: &[u8]) -> bool {
        match self.0.strip_suffix('*') {
            Some("*/") => true,
            Some(start) => starts_with(kind, start),
            None => kind.eq_ignore_ascii_case(self.0.as_bytes()),
        }
    }
}

impl<'de> Deserialize<'de> for MediaRange {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let is_name = |name: &str| {
            !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$&-^_.+".contains(c))
        };
        from_text(deserializer, |text| match text.split_once('/') {
            _ if matches!(text, "*" | "*/*") => Ok(Self("*/*".into())),
            Some((kind, subtype)) if is_name(kind) && (subtype == "*" || is_name(subtype)) => {
                Ok(Self(text.into()))
            }
            _ => Err(format!(
                "`{}` is not a media type; write one such as application/json or text/*, with no parameters",
                shorten(text)
            )),
        })
    }
}

pub(super) fn starts_with(kind: &[u8], start: &str) -> bool {
    kind.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start.as_bytes()))
}

fn ends_with(kind: &[u8], end: &str) -> bool {
    kind[kind.len().saturating_sub(end.len())..].eq_ignore_ascii_case(end.as_bytes())
}
