//! What the cache sees of a forwarded request's response, whichever driver brings it.

use evenkeel_policy::message::OwnedFields;
use evenkeel_policy::{Attempts, Failure, Received};
use http::StatusCode;
use httparse::Header;

use super::fetch::Fetch;
use super::invalidation::Invalidation;
use super::status::Forwarded;

/// The cache's interest in one forwarded request.
pub enum Observer {
    /// The request is one that the cache does not answer. It has a `Cache-Status` if its route has `cache`.
    Bypass(Option<Forwarded>, Option<Invalidation>),
    /// The pool is the one in the request's key.
    Fetch { fetch: Box<Fetch>, pool: String },
}

/// The final head of an attempt, before any edit.
pub struct BackendHead<'a> {
    pub status: StatusCode,
    pub reason: &'a str,
    pub fields: &'a [Header<'a>],
    pub received: Received,
    pub attempts: &'a Attempts,
}

/// Whether the client gets a backend's response.
pub enum Verdict {
    /// It does, with this `Cache-Status`.
    Pass(Option<String>),
    Withhold,
}

impl Observer {
    /// The error ends an attempt whose response nobody needs.
    pub fn see_head(&mut self, head: &BackendHead<'_>) -> Result<Verdict, Failure> {
        match self {
            Self::Bypass(why, invalidation) => {
                if let Some(invalidation) = invalidation {
                    invalidation.see_response(head.status, head.fields);
                }
                Ok(Verdict::Pass(why.map(|why| why.value(false))))
            }
            Self::Fetch { fetch, pool } => {
                if head.attempts.pool_name() != pool {
                    // The request has failed over, and a split's pools share nothing.
                    fetch.fail();
                }
                fetch.see_head(head)
            }
        }
    }

    /// Returns whether the client gets the piece.
    pub fn see_piece(&mut self, piece: &[u8], is_last: bool) -> Result<bool, Failure> {
        match self {
            Self::Bypass(..) => Ok(true),
            Self::Fetch { fetch, .. } => fetch.see_piece(piece, is_last),
        }
    }

    pub fn see_trailers(&mut self) {
        if let Self::Fetch { fetch, .. } = self {
            fetch.see_trailers();
        }
    }

    /// Whether other requests may be waiting for the rest of the response.
    pub fn is_awaited(&self) -> bool {
        matches!(self, Self::Fetch { fetch, .. } if fetch.is_awaited())
    }
}

impl BackendHead<'_> {
    pub(super) fn end_to_end_fields(&self) -> OwnedFields {
        self.attempts.end_to_end_fields(self.fields, self.received)
    }
}
