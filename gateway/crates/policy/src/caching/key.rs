//! The key of a stored response.
//!
//! A key is a series of parts with a NUL between them, which no host, target or field can hold. It starts with the
//! URL as the client knows it, so that all the keys of one URL, or of one prefix, sort together. The rest is all
//! that the gateway itself lets differ in what the backend sees.

use evenkeel_config::{HeaderEdits, Variable, is_same_to_cgi};
use smallvec::SmallVec;

use crate::protocol::message::{Fields, RequestHead, is_among};
use crate::protocol::path;
use crate::routing::client::is_x_forwarded;
use crate::routing::route_table::without_port;

const SEPARATOR: u8 = 0;
const USUAL_KEY_BYTES: usize = 256;

/// Frameworks let these fields change the host, the path, the method or the user, and do not say so in `Vary`.
const ALWAYS_KEYED: [&str; 10] = [
    "host",
    "forwarded",
    "x-api-key",
    "x-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-host",
    "x-original-url",
    "x-rewrite-url",
];

/// Nearly every backend is told the client's address, so a key with that in it would share nothing.
const CLIENT_ADDRESS: [&str; 2] = ["x-forwarded-for", "x-real-ip"];

/// The start of the keys of a URL, which is the same for all schemes, ports and spellings of the path.
pub struct UrlKey(Vec<u8>);

impl UrlKey {
    pub fn new(authority: &str, target: &[u8]) -> Self {
        let mut key = Vec::with_capacity(USUAL_KEY_BYTES);
        key.extend_from_slice(without_port(authority).trim_end_matches('.').as_bytes());
        key.make_ascii_lowercase();
        key.push(SEPARATOR);
        let resolved = path::resolved(target);
        let target = resolved.as_deref().unwrap_or(target);
        let path = path::without_query(target);
        key.extend_from_slice(path::canonical(path).as_bytes());
        key.extend_from_slice(&target[path.len()..]);
        Self(key)
    }

    pub fn of(request: &RequestHead<'_, impl Fields + ?Sized>) -> Self {
        let (authority, target) = path::destination(request).unwrap_or_default();
        Self::new(authority, &target)
    }

    /// The URL in a `Location` of this URL's response. `None` if it is on another host, or relative to the page.
    pub fn of_reference(&self, reference: &[u8]) -> Option<Self> {
        let own_host = split_host(&self.0).0;
        let (authority, target) = path::split_target(reference)?;
        let other = Self::new(authority.or(str::from_utf8(own_host).ok())?, &target);
        (split_host(&other.0).0 == own_host).then_some(other)
    }

    /// What the keys of this URL and of every longer one start with.
    pub fn as_prefix(&self) -> &[u8] {
        &self.0
    }

    /// What the keys of this URL alone start with.
    pub fn exactly(&self) -> Vec<u8> {
        [&self.0[..], &[SEPARATOR]].concat()
    }

    /// Whether `key` is for a path that starts with this URL's, on any host.
    pub fn is_path_prefix_of(&self, key: &[u8]) -> bool {
        split_host(key).1.starts_with(split_host(&self.0).1)
    }

    /// The whole key of a request. `fields` are those that the backend gets, and `edits` are the route's and
    /// its share's.
    pub(crate) fn complete(
        self,
        parts: &[&[u8]],
        fields: &impl Fields,
        edits: [&HeaderEdits; 2],
    ) -> Vec<u8> {
        let mut key = self.0;
        let mut append = |part: &[u8]| {
            key.push(SEPARATOR);
            key.extend_from_slice(part);
        };
        parts.iter().for_each(|part| append(part));
        for (name, value) in fields.lines().filter(|(name, _)| is_keyed(name, edits)) {
            // HTTP/2 has its names in lower case.
            append(&lower_case(name));
            append(value);
        }
        key
    }
}

fn lower_case(name: &str) -> SmallVec<[u8; 32]> {
    name.bytes().map(|byte| byte.to_ascii_lowercase()).collect()
}

fn split_host(key: &[u8]) -> (&[u8], &[u8]) {
    key.split_at(memchr::memchr(SEPARATOR, key).unwrap_or(key.len()))
}

fn is_keyed(name: &str, edits: [&HeaderEdits; 2]) -> bool {
    let is_from = |edits: &HeaderEdits| {
        edits.new_fields().any(|(own, template)| {
            own.eq_ignore_ascii_case(name) && !template.variables().eq([&Variable::RequestId])
        })
    };
    (is_x_forwarded(name)
        || ALWAYS_KEYED.iter().any(|own| is_same_to_cgi(name, own))
        || edits.iter().any(|edits| !edits.adds_nothing() && is_from(edits)))
        && !is_among(name, &CLIENT_ADDRESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_a_url_start_their_keys_alike() {
        let plain = UrlKey::new("a.test", b"/a/b?c=%61");
        assert_eq!(UrlKey::new("A.Test.:8080", b"//x/../%61/b?c=%61").0, plain.0);
        assert_ne!(UrlKey::new("a.test", b"/a/b?c=a").0, plain.0);
        assert_ne!(UrlKey::new("a.test", b"/a%2Fb?c=%61").0, plain.0);
    }

    #[test]
    fn a_reference_counts_only_on_its_own_host() {
        let url = UrlKey::new("a.test", b"/orders");
        let of = |reference: &str| url.of_reference(reference.as_bytes()).map(|url| url.0);
        let order = Some(UrlKey::new("a.test", b"/orders/1").0);
        assert_eq!([of("/orders/1"), of("https://A.test/orders/1")], [order.clone(), order]);
        assert_eq!([of("https://b.test/orders/1"), of("1")], [None, None]);
    }
}
