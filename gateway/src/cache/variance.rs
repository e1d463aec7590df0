//! `Vary`: which of a URL's responses a request gets (RFC 9111, section 4.1).

use std::sync::Arc;

use evenkeel_config::is_same_to_cgi;
use evenkeel_policy::CacheRequest;
use evenkeel_policy::message::Fields;
use pingora_cache::VarianceBuilder;

/// The names in a response's `Vary`, in lower case.
#[derive(Clone)]
pub struct Vary(Arc<[String]>);

impl Vary {
    /// `None` if the response does not vary.
    pub fn of(response: &impl Fields) -> Option<Self> {
        let names = response.items("vary").filter(|name| !name.is_empty());
        let names: Arc<[String]> =
            names.map(|name| String::from_utf8_lossy(name).to_ascii_lowercase()).collect();
        (!names.is_empty()).then_some(Self(names))
    }

    /// The key of the response for `request`. It ends in a digest, so it holds no cookie or token.
    pub fn key_for(&self, request: &CacheRequest) -> Vec<u8> {
        let mut variance = VarianceBuilder::new();
        for name in &*self.0 {
            variance.add_owned_value(name, selecting_value(name, &request.fields));
        }
        [&request.key[..], b"\0\0", &variance.finalize().unwrap_or_default()].concat()
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|name| size_of::<String>() + name.len()).sum()
    }
}

/// All that a backend could take for the field `name`. An absent field differs from an empty one.
fn selecting_value(name: &str, request: &impl Fields) -> Vec<u8> {
    let mut all = Vec::new();
    for (own, value) in request.lines().filter(|(own, _)| is_same_to_cgi(own, name)) {
        // Some backends read `Accept_Language` as `Accept-Language` and others do not, so it is neither.
        if !own.eq_ignore_ascii_case(name) {
            all.push(b'\n');
            all.extend_from_slice(own.as_bytes());
        }
        all.push(b'\r');
        all.extend_from_slice(value);
    }
    all
}
