//! `request_headers` and `response_headers`.

use std::collections::BTreeMap;

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::advice::for_joined_key;
use crate::diagnostics::error::shorten;
use crate::route::charset::{Charset, CharsetName};
use crate::route::compression::MediaRange;
use crate::values::shapes::Many;
use crate::values::template::Template;
use crate::values::{Statuses, from_text};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HeaderEdits {
    /// Headers to add or replace, by name. A template that comes to nothing removes its header.
    pub set: BTreeMap<FieldName, FieldValue>,
    /// Headers to add beside those of the same name.
    pub add: BTreeMap<FieldName, Many<FieldValue>>,
    /// The names of headers to drop, before `set`. `"*"` drops all but Host and those that frame the message.
    pub remove: Vec<FieldName>,
}

/// Edits to the responses that have one of `statuses`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(from = "ResponseFields")]
#[schemars(description = "")]
pub struct ResponseHeaders {
    pub edits: HeaderEdits,
    #[schemars(skip)]
    charset: Option<Box<Charset>>,
    statuses: Option<Statuses>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct ResponseFields {
    /// Headers to add or replace, by name. A template that comes to nothing removes its header.
    set: BTreeMap<FieldName, FieldValue>,
    /// Headers to add beside those of the same name.
    add: BTreeMap<FieldName, Many<FieldValue>>,
    /// The names of headers to drop, before `set`.
    remove: Vec<FieldName>,
    /// A charset, such as `utf-8`, to add to a Content-Type that has none.
    charset: Option<CharsetName>,
    /// The types that get `charset`. Default: `text/*` and `application/javascript`.
    charset_types: Option<Many<MediaRange>>,
    /// The responses to edit. Default: all.
    statuses: Option<Statuses>,
}

impl From<ResponseFields> for ResponseHeaders {
    fn from(fields: ResponseFields) -> Self {
        let ResponseFields { set, add, remove, charset, charset_types, statuses } = fields;
        let charset = charset.map(|name| Box::new(Charset { name, types: charset_types }));
        Self { edits: HeaderEdits { set, add, remove }, charset, statuses }
    }
}

impl ResponseHeaders {
    #[inline]
    pub fn applies_to(&self, status: u16) -> bool {
        self.statuses.as_ref().is_none_or(|statuses| statuses.contains(status))
    }

    /// The charset that this block adds to `content_type`.
    #[inline]
    pub fn charset_for(&self, content_type: &[u8]) -> Option<&str> {
        self.charset.as_ref()?.name_for(content_type)
    }

    #[inline]
    pub fn has_charset(&self) -> bool {
        self.charset.is_some()
    }
}

impl HeaderEdits {
    pub const NONE: &Self =
        &Self { set: BTreeMap::new(), add: BTreeMap::new(), remove: Vec::new() };

    /// Whether a header of this name, in any letter case, is removed or replaced.
    #[inline]
    pub fn names(&self, name: &str) -> bool {
        self.remove.iter().any(|own| own.0.eq_ignore_ascii_case(name) || own.is_wildcard_for(name))
            || self.sets(name)
    }

    /// As [`Self::names`], for a backend that reads `_` as `-`.
    #[inline]
    pub fn names_to_cgi(&self, name: &str) -> bool {
        let is_same = |own: &FieldName| is_same_to_cgi(&own.0, name);
        self.remove.iter().any(|own| is_same(own) || own.is_wildcard_for(name))
            || (!self.set.is_empty() && self.set.keys().any(is_same))
    }

    #[inline]
    pub fn sets(&self, name: &str) -> bool {
        !self.set.is_empty() && self.value_set_for(name).is_some()
    }

    pub fn value_set_for(&self, name: &str) -> Option<&Template> {
        self.set.iter().find(|(own, _)| own.0.eq_ignore_ascii_case(name)).map(|(_, value)| &value.0)
    }

    pub fn is_empty(&self) -> bool {
        self.adds_nothing() && self.remove.is_empty()
    }

    /// Whether nothing is set or added.
    #[inline]
    pub fn adds_nothing(&self) -> bool {
        self.set.is_empty() && self.add.is_empty()
    }

    /// Those of `set`, then those of `add`.
    pub fn new_fields(&self) -> impl Iterator<Item = (&str, &Template)> {
        let added =
            self.add.iter().flat_map(|(name, values)| values.iter().map(move |v| (name, v)));
        self.set.iter().chain(added).map(|(name, value)| (&*name.0, &value.0))
    }

    pub(crate) fn check_for_requests(&self) -> Result<(), &'static str> {
        let is_host =
            |value: &str| !value.contains('@') && value.parse::<http::uri::Authority>().is_ok();
        if self.value_set_for("host").and_then(Template::as_literal).is_some_and(|h| !is_host(h)) {
            return Err("Host must be HOST or HOST:PORT");
        }
        if self.add.keys().any(|name| name.1 == http::header::HOST) {
            return Err("a request has one Host; write `set`, not `add`");
        }
        let mut dropped = self.set.keys().chain(&self.remove);
        if dropped.any(|name| is_same_to_cgi(&name.0, CONTENT_LENGTH.as_str())) {
            return Err(
                "names another spelling of Content-Length, which frames the message; leave it out",
            );
        }
        Ok(())
    }
}

/// Whether CGI and WSGI backends read two names as one. To them, `_` is `-`, and to PHP so is `.`.
#[inline]
pub fn is_same_to_cgi(name: &str, other: &str) -> bool {
    let fold =
        |byte: u8| if matches!(byte, b'_' | b'.') { b'-' } else { byte.to_ascii_lowercase() };
    name.len() == other.len() && name.bytes().map(fold).eq(other.bytes().map(fold))
}

/// A header that may be edited, as the user spelled it and in its canonical form.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String", description = "A header's name.")]
pub struct FieldName(pub String, pub HeaderName);

#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "Template")]
pub struct FieldValue(pub Template);

impl FieldName {
    /// Whether this is `*`, and a message can do without the header `name`.
    #[inline]
    fn is_wildcard_for(&self, name: &str) -> bool {
        const NEEDED: [&str; 5] =
            ["connection", "content-length", "host", "transfer-encoding", "upgrade"];
        self.0 == "*" && !NEEDED.iter().any(|needed| needed.eq_ignore_ascii_case(name))
    }
}

impl Ord for FieldName {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.1.as_str().cmp(other.1.as_str())
    }
}

impl PartialOrd for FieldName {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for FieldName {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl Eq for FieldName {}

impl<'de> Deserialize<'de> for FieldName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| match text.parse() {
            Ok(name)
                if [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE].contains(&name) =>
            {
                Err(format!(
                    "`{name}` frames the message, and cannot be edited; leave it out, even for WebSockets"
                ))
            }
            Ok(name) => Ok(Self(text.to_owned(), name)),
            Err(_) => Err(for_joined_key(text)
                .unwrap_or_else(|| format!("`{}` is not a header's name", shorten(text)))),
        })
    }
}

impl<'de> Deserialize<'de> for FieldValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // The value may be a secret, so it is not quoted.
        let value = Template::deserialize(deserializer)?.trimmed();
        if value.literals().any(|text| text.parse::<HeaderValue>().is_err()) {
            return Err(D::Error::custom("holds a line break or control character"));
        }
        Ok(Self(value))
    }
}
