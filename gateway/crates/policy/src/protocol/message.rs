//! The head of an HTTP message as the policy sees it, whichever parser read it.

use std::borrow::Cow;

use http::{HeaderMap, Method, Version};

pub use crate::protocol::owned_fields::OwnedFields;

/// Header or trailer fields. Names match in any letter case.
pub trait Fields {
    /// Each line's name and value.
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])>;

    #[inline(always)]
    fn values_of<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.lines().filter(move |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The value of the field's first line.
    fn value(&self, name: &str) -> Option<&[u8]> {
        self.values_of(name).next()
    }

    /// The items of a comma-separated field, over all its lines.
    fn items<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.values_of(name).flat_map(items)
    }

    /// Inlining turns the comparisons with constant names into a few instructions.
    #[inline(always)]
    fn has_item(&self, name: &str, item: &str) -> bool {
        let is_item = |own: &[u8]| own.eq_ignore_ascii_case(item.as_bytes());
        for (own, line) in self.lines() {
            if own.eq_ignore_ascii_case(name) && items(line).any(is_item) {
                return true;
            }
        }
        false
    }

    /// The length of the body, in a head that has been validated.
    #[inline]
    fn content_length(&self) -> Option<u64> {
        decimal(items(self.value("content-length")?).next()?)
    }

    /// All of a field's lines as one value.
    fn joined(&self, name: &str, separator: &str) -> Option<Cow<'_, [u8]>> {
        self.values_of(name).map(Cow::from).reduce(|mut all, next| {
            all.to_mut().extend(separator.as_bytes().iter().chain(&*next));
            all
        })
    }
}

/// The items of one comma-separated value.
pub fn items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Digits and nothing else, as in `Content-Length`. `str::parse` would take a sign too.
pub fn decimal(text: &[u8]) -> Option<u64> {
    let append = |number: u64, &byte: &u8| {
        number.checked_mul(10)?.checked_add(char::from(byte).to_digit(10)?.into())
    };
    text.iter().try_fold(0, append).filter(|_| !text.is_empty())
}

/// Whether `name` is in `names`, in any letter case.
#[inline]
pub fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|other| name.eq_ignore_ascii_case(other))
}

impl Fields for HeaderMap {
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.iter().map(|(name, value)| (name.as_str(), value.as_bytes()))
    }
}

impl Fields for [httparse::Header<'_>] {
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.iter().map(|field| (field.name, field.value))
    }
}

/// A copy of a request's head, for a request that must wait before it is admitted.
pub struct OwnedHead {
    method: Method,
    target: Vec<u8>,
    authority: Option<String>,
    version: Version,
    fields: OwnedFields,
}

impl OwnedHead {
    pub fn of(head: &RequestHead<'_, impl Fields + ?Sized>) -> Self {
        Self {
            method: head.method.clone(),
            target: head.target.into(),
            authority: head.authority.map(str::to_owned),
            version: head.version,
            fields: edited(head.fields, &NoEdits),
        }
    }

    pub fn view(&self) -> RequestHead<'_, OwnedFields> {
        let Self { method, target, authority, version, fields } = self;
        RequestHead { method, target, authority: authority.as_deref(), version: *version, fields }
    }
}

/// A request's head, borrowed from whichever parser read it.
pub struct RequestHead<'a, F: ?Sized> {
    pub method: &'a Method,
    /// As the client sent it.
    pub target: &'a [u8],
    /// HTTP/2's `:authority`.
    pub authority: Option<&'a str>,
    pub version: Version,
    pub fields: &'a F,
}

impl<F: Fields + ?Sized> RequestHead<'_, F> {
    /// What the target and the fields take in HTTP/1.
    pub fn size(&self) -> usize {
        let lines = self.fields.lines().map(|(name, value)| name.len() + value.len() + 4);
        self.target.len() + lines.sum::<usize>()
    }
}

/// Changes to a head's fields: lines to leave out, and lines to append.
pub trait Edits {
    fn drops(&self, name: &str) -> bool;
    fn additions(&self, add: impl FnMut(&str, &[u8]));

    /// Gives `put` each line of the result.
    #[inline]
    fn apply(&self, fields: &(impl Fields + ?Sized), mut put: impl FnMut(&str, &[u8])) {
        for (name, value) in fields.lines().filter(|(name, _)| !self.drops(name)) {
            put(name, value);
        }
        self.additions(put);
    }
}

pub struct NoEdits;

impl Edits for NoEdits {
    fn drops(&self, _: &str) -> bool {
        false
    }

    fn additions(&self, _: impl FnMut(&str, &[u8])) {}
}

/// A copy of `fields` after `edits`.
pub fn edited(fields: &(impl Fields + ?Sized), edits: &impl Edits) -> OwnedFields {
    let mut copy = OwnedFields::new();
    edits.apply(fields, |name, value| copy.add(name, value));
    copy
}

/// Heads from text, for tests.
#[cfg(test)]
pub mod testing {
    use super::*;

    /// Lines of `Name: value`, separated by `|`.
    pub fn fields(text: &str) -> Vec<httparse::Header<'_>> {
        let pairs = text.split('|').filter_map(|line| line.split_once(": "));
        pairs.map(|(name, value)| httparse::Header { name, value: value.as_bytes() }).collect()
    }

    /// Calls `test` with the request `METHOD TARGET VERSION|Name: value|...`.
    pub fn with_request<T>(
        text: &str,
        test: impl FnOnce(&RequestHead<'_, [httparse::Header<'_>]>) -> T,
    ) -> T {
        let (line, rest) = text.split_once('|').unwrap_or((text, ""));
        let words: Vec<_> = line.split(' ').collect();
        let (version, authority) = match words[2..] {
            ["1.0"] => (Version::HTTP_10, None),
            ["1.1"] => (Version::HTTP_11, None),
            ["2", authority] => (Version::HTTP_2, Some(authority)),
            _ => panic!("no version in {line}"),
        };
        let (method, target) = (&words[0].parse().unwrap(), words[1].as_bytes());
        test(&RequestHead { method, target, authority, version, fields: &fields(rest)[..] })
    }

    /// The fields after the edits, in the form that [`fields`] reads.
    pub fn edited(fields: &(impl Fields + ?Sized), edits: &impl Edits) -> String {
        let mut lines = Vec::new();
        edits.apply(fields, |name, value| lines.push(format!("{name}: {}", value.escape_ascii())));
        lines.join("|")
    }
}
