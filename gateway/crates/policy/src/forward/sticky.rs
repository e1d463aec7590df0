//! The cookie of `sticky`. It holds a backend's token, which every gateway can work out by itself.

use std::io::Write;

use evenkeel_config::{Address, SameSite, Sticky};

use crate::protocol::cookies::cookies;
use crate::protocol::message::Fields;
use crate::routing::pool_ref::PoolRef;

/// The backend that the request's cookie stands for, if that may serve.
pub fn backend(
    sticky: &Sticky,
    pool_ref: &PoolRef,
    fields: &(impl Fields + ?Sized),
) -> Option<Address> {
    let named = cookies(fields).filter(|(name, _)| *name == sticky.cookie.as_bytes());
    let mut tokens =
        named.filter_map(|(_, value)| u64::from_str_radix(str::from_utf8(value).ok()?, 16).ok());
    tokens.find_map(|token| pool_ref.with_snapshot(|snapshot| snapshot.sticky_backend(token)))
}

/// Whether `cookie` is the name of `sticky` with a token, and nothing else. Some backends also divide cookies at
/// commas or spaces, and so could find a session behind the token.
pub fn is_own_cookie(sticky: &Sticky, cookie: &[u8]) -> bool {
    let token =
        cookie.strip_prefix(sticky.cookie.as_bytes()).and_then(|rest| rest.strip_prefix(b"="));
    token.is_some_and(|token| token.iter().all(u8::is_ascii_hexdigit))
}

/// Whether `response` sets a client's cookie again, so that `max_age` counts from its latest request. An
/// answer that is meant for shared caches does not, since most of those would not keep it with a cookie.
pub fn is_renewed(sticky: &Sticky, response: &(impl Fields + ?Sized)) -> bool {
    let is_shared = |item: &[u8]| {
        let name = item.split(|&byte| byte == b'=').next().unwrap_or_default();
        name.eq_ignore_ascii_case(b"public") || name.eq_ignore_ascii_case(b"s-maxage")
    };
    sticky.max_age.is_some() && !response.items("cache-control").any(is_shared)
}

/// The value of a `Set-Cookie`. Writing to memory cannot fail.
pub fn cookie(sticky: &Sticky, backend: Address, is_secure: bool) -> Vec<u8> {
    let Sticky { cookie, path, .. } = sticky;
    let mut text =
        format!("{cookie}={:016x}; Path={path}; HttpOnly", sticky.token(backend)).into_bytes();
    sticky.domain.iter().for_each(|domain| drop(write!(text, "; Domain={domain}")));
    sticky.max_age.iter().for_each(|age| drop(write!(text, "; Max-Age={}", age.as_secs())));
    text.extend_from_slice(match sticky.same_site {
        Some(SameSite::Strict) => b"; SameSite=Strict",
        Some(SameSite::Lax) => b"; SameSite=Lax",
        Some(SameSite::None) => b"; SameSite=None",
        None => b"",
    });
    text.extend_from_slice(if is_secure { b"; Secure" } else { b"" });
    text
}
