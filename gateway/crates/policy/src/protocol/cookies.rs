//! A request's cookies (RFC 6265, section 5.4).

use crate::protocol::message::Fields;

/// Each cookie as the client wrote it, with any spaces around it.
pub fn cookie_pairs(fields: &(impl Fields + ?Sized)) -> impl Iterator<Item = &[u8]> {
    fields.values_of("cookie").flat_map(|line| line.split(|&byte| byte == b';'))
}

/// The name and the value of each cookie, in the order in which the client sent them.
pub fn cookies(fields: &(impl Fields + ?Sized)) -> impl Iterator<Item = (&[u8], &[u8])> {
    cookie_pairs(fields)
        .map(name_and_value)
        .map(|(name, value)| (name.trim_ascii(), value.trim_ascii()))
}

/// The value of the first cookie with exactly this name.
pub fn cookie<'a>(fields: &'a (impl Fields + ?Sized), name: &str) -> Option<&'a [u8]> {
    cookies(fields).find(|(own, _)| *own == name.as_bytes()).map(|(_, value)| value)
}

/// All that follows the first `name=`. `hash` takes this as its key, so it must not change between releases.
pub fn cookie_as_written<'a>(fields: &'a (impl Fields + ?Sized), name: &str) -> Option<&'a [u8]> {
    cookie_pairs(fields)
        .find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// A cookie's value byte for byte as nginx hashes it. nginx takes the name in any letter case, after a comma
/// too, and with spaces around its `=`. The value runs to the next semicolon.
pub fn cookie_as_in_nginx<'a>(fields: &'a (impl Fields + ?Sized), name: &str) -> Option<&'a [u8]> {
    let starts = fields.values_of("cookie").flat_map(|line| {
        let later = memchr::memchr2_iter(b';', b',', line).map(move |at| &line[at + 1..]);
        std::iter::once(line).chain(later)
    });
    starts.map(<[u8]>::trim_ascii_start).find_map(|start| {
        let (own, rest) = start.split_at_checked(name.len())?;
        let rest = own.eq_ignore_ascii_case(name.as_bytes()).then_some(rest)?;
        let value = rest.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
        value.split(|&byte| byte == b';').next()
    })
}

/// Splits `name=value`. Without an `=`, the value is empty.
pub fn name_and_value(pair: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'=', pair).map_or((pair, b""), |at| (&pair[..at], &pair[at + 1..]))
}
