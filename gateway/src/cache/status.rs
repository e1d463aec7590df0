//! The `Cache-Status` field (RFC 9211).

use evenkeel_policy::CacheResult;
use httparse::Header;
use smallvec::SmallVec;

pub const CACHE_STATUS: &str = "Cache-Status";
const CACHE_NAME: &str = "evenkeel";

/// Why a request went to a backend.
#[derive(Clone, Copy, PartialEq)]
pub enum Forwarded {
    /// The cache answers no request with this method.
    Method,
    /// The cache answers no request of this kind.
    Bypass,
    Miss,
    Stale,
    /// The client wants a younger response than the stored one.
    Request,
}

/// How a stored response came to answer a request.
#[derive(Clone, Copy)]
pub enum Source {
    Hit,
    /// The request waited for another's fetch.
    Collapsed(Forwarded),
    /// A backend has confirmed the response with a 304.
    Revalidated(Forwarded),
    StaleWhileRevalidate,
    /// It stands in for an answer with this status, or for none at all.
    StaleIfError(Option<u16>),
}

impl Forwarded {
    /// The field's value for a response that is passed on from a backend.
    pub(super) fn value(self, is_stored: bool) -> String {
        format!("{CACHE_NAME}; fwd={}{}", self.name(), if is_stored { "; stored" } else { "" })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Method => "method",
            Self::Bypass => "bypass",
            Self::Miss => "miss",
            Self::Stale => "stale",
            Self::Request => "request",
        }
    }
}

impl Source {
    pub fn result(self) -> CacheResult {
        match self {
            Self::Hit | Self::Collapsed(_) => CacheResult::Hit,
            Self::Revalidated(_) => CacheResult::Miss,
            Self::StaleWhileRevalidate | Self::StaleIfError(_) => CacheResult::Stale,
        }
    }

    /// The field's value for a response that stays fresh for `ttl` more seconds.
    pub(super) fn value(self, ttl: i64) -> SmallVec<[u8; 64]> {
        let mut value = SmallVec::from_slice(CACHE_NAME.as_bytes());
        let mut put = |parts: &[&str]| {
            parts.iter().for_each(|part| value.extend_from_slice(part.as_bytes()));
        };
        match self {
            Self::Hit => put(&["; hit"]),
            Self::Collapsed(why) => put(&["; fwd=", why.name(), "; collapsed"]),
            Self::Revalidated(why) => put(&["; fwd=", why.name(), "; fwd-status=304"]),
            Self::StaleWhileRevalidate => put(&["; hit; detail=stale-while-revalidate"]),
            Self::StaleIfError(status) => {
                put(&["; fwd=stale"]);
                if let Some(status) = status {
                    put(&["; fwd-status=", itoa::Buffer::new().format(status)]);
                }
                put(&["; detail=stale-if-error"]);
            }
        }
        put(&["; ttl=", itoa::Buffer::new().format(ttl)]);
        value
    }
}

/// A backend's fields, followed by this `Cache-Status`.
pub fn with_status<'a>(fields: &[Header<'a>], value: Option<&'a str>) -> Vec<Header<'a>> {
    let own = value.map(|value| Header { name: CACHE_STATUS, value: value.as_bytes() });
    fields.iter().copied().chain(own).collect()
}
