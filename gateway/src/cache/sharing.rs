//! Whether a response may be stored, and who may be given it (RFC 9111, section 3).

use evenkeel_policy::message::Fields;
use evenkeel_policy::{CacheRequest, Requester, is_stream};
use memchr::memmem;

use super::stored::StoredHead;

/// The statuses that a route's `ttl` applies to.
const TAKE_TTL: [u16; 8] = [200, 203, 204, 300, 301, 308, 404, 410];

/// Whether a whole response to `request` may be kept for other clients, and would be of use to them.
pub fn is_storable(status: u16, response: &StoredHead, request: &CacheRequest) -> bool {
    let StoredHead { fields, freshness, .. } = response;
    let (route, now) = (&request.settings, freshness.received);
    let has_lifetime =
        freshness.lifetime.is_some() || (route.ttl.is_some() && TAKE_TTL.contains(&status));
    let is_of_use = freshness.is_usable_at_once(route, now)
        || freshness.is_usable_on_error(route, now)
        || response.validators().next().is_some();
    has_lifetime
        && is_of_use
        && !is_about_the_request(status)
        && !is_private(fields)
        && !is_stream(fields)
        && !fields.has_item("vary", "*")
        && may_share_answer_to(request.requester, response)
}

/// Whether a stored response may answer `requester`. A backend may have more to say to a user than to a stranger.
pub fn may_answer(requester: Requester, response: &StoredHead) -> bool {
    requester != Requester::Identified || response.freshness.is_public
}

fn may_share_answer_to(requester: Requester, response: &StoredHead) -> bool {
    let StoredHead { fields, freshness, .. } = response;
    match requester {
        Requester::Anonymous => true,
        // The route's settings alone must not share a page that was made for a session.
        Requester::WithCookie => {
            freshness.is_public
                || freshness.lifetime.is_some_and(|lifetime| !lifetime.is_zero())
                || fields.has_item("vary", "cookie")
        }
        Requester::Identified => freshness.is_public,
    }
}

/// Whether the status answers something that one client sent, or a part of what is at the URL.
fn is_about_the_request(status: u16) -> bool {
    matches!(status, 206 | 304 | 400 | 401 | 406..=408 | 411..=417 | 421 | 429 | 431)
}

/// The two directives count wherever they stand, so that no slip in the syntax around them shares a response.
fn is_private(response: &impl Fields) -> bool {
    let forbids = |line: &[u8]| {
        let line = line.to_ascii_lowercase();
        ["private", "no-store"].iter().any(|word| memmem::find(&line, word.as_bytes()).is_some())
    };
    response.value("set-cookie").is_some()
        || response.values_of("cache-control").any(forbids)
        // A backend that was written for a CDN or for nginx may keep a response from shared caches with these alone.
        || response.values_of("cdn-cache-control").any(forbids)
        // The backend must be asked each time whether this client may have the internal route.
        || response.value("x-accel-redirect").is_some()
        || response.value("x-accel-expires") == Some(b"0")
}
