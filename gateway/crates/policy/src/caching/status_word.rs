//! The variable `cache_status`, which has the words of nginx's `$upstream_cache_status`.

use crate::protocol::message::Fields;

/// Parameters of `Cache-Status`, with their words. The first that a response has decides.
const WORDS: [(&str, &str); 9] = [
    ("detail=stale-while-revalidate", "UPDATING"),
    ("detail=stale-if-error", "STALE"),
    ("fwd-status=304", "REVALIDATED"),
    ("hit", "HIT"),
    ("collapsed", "HIT"),
    ("fwd=miss", "MISS"),
    ("fwd=stale", "EXPIRED"),
    ("fwd=request", "BYPASS"),
    ("fwd=bypass", "BYPASS"),
];

/// The word for a response on a route with `cache`, whose last `Cache-Status` is the gateway's own. It is
/// empty for a method that the cache never answers.
#[cold]
pub fn of(fields: &(impl Fields + ?Sized)) -> &'static str {
    let own = fields.values_of("cache-status").last().unwrap_or_default();
    let has = |wanted: &str| {
        own.split(|&byte| byte == b';').any(|part| part.trim_ascii() == wanted.as_bytes())
    };
    WORDS.iter().find(|(parameter, _)| has(parameter)).map_or("", |(_, word)| word)
}
