//! One stored response, as its backend sent it.

use std::sync::Arc;

use evenkeel_config::Address;
use evenkeel_policy::CacheRequest;
use evenkeel_policy::message::{Fields, OwnedFields, is_among};
use http::StatusCode;
use tokio::time::Instant;

use super::body::Body;
use super::freshness::{Arrival, Freshness, date_in};

/// About what a line takes besides its name and value.
const LINE_OVERHEAD_BYTES: usize = 32;

/// Each answer has an `Age` of its own, and the others are meant for one proxy (RFC 9111, section 3.1).
const NOT_STORED: [&str; 4] =
    ["age", "proxy-authenticate", "proxy-authentication-info", "proxy-authorization"];

/// These describe the stored bytes, so a 304 does not replace them (section 3.2).
const NOT_UPDATED: [&str; 3] = ["content-encoding", "content-range", "etag"];

/// A whole response, before the edits of any route.
pub struct Stored {
    pub head: StoredHead,
    pub(super) body: Arc<Body>,
}

pub struct StoredHead {
    pub(super) status: StatusCode,
    pub(super) reason: Box<str>,
    /// The end-to-end fields, with a valid `Date` and without `Content-Length`.
    pub(super) fields: OwnedFields,
    pub(super) freshness: Freshness,
    /// The backend that sent it, whose address `rewrite_redirects` looks for.
    pub origin: Option<Address>,
}

impl StoredHead {
    pub(super) fn new(
        status: StatusCode,
        reason: &str,
        received: &OwnedFields,
        origin: Option<Address>,
        arrival: Arrival,
    ) -> Self {
        let mut fields = OwnedFields::new();
        for (name, value) in received.lines() {
            if !is_among(name, &NOT_STORED) && !is_among(name, &["date"]) {
                fields.add(name, value);
            }
        }
        let date = date_in(received, "date").unwrap_or(arrival.date);
        fields.add("Date", httpdate::fmt_http_date(date).as_bytes());
        let freshness = Freshness::of(received, arrival);
        // The copy has no spare capacity.
        Self { status, reason: reason.into(), fields: fields.clone(), freshness, origin }
    }

    /// The fields of a request that asks whether this response is still current.
    pub(super) fn validators(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        let pairs = [("If-None-Match", "etag"), ("If-Modified-Since", "last-modified")];
        // Only a success can be confirmed by a 304.
        let pairs = pairs.into_iter().filter(|_| self.status.is_success());
        pairs.filter_map(|(condition, name)| Some((condition, self.fields.value(name)?)))
    }
}

impl Stored {
    /// Whether the response may answer `request` because its pool has failed.
    pub fn stands_in_for_error(&self, request: &CacheRequest, now: Instant) -> bool {
        self.head.freshness.is_usable_on_error(&request.settings, now)
    }

    /// The same body under the head that a 304 with the fields `update` has brought up to date.
    pub(super) fn updated(&self, update: &OwnedFields, arrival: Arrival) -> Self {
        let old = &self.head;
        let is_updated = |name: &str| {
            is_among(name, &["date"])
                || (update.value(name).is_some() && !is_among(name, &NOT_UPDATED))
        };
        let kept = old.fields.lines().filter(|(name, _)| !is_updated(name));
        let mut fields = OwnedFields::new();
        for (name, value) in kept.chain(update.lines().filter(|(name, _)| is_updated(name))) {
            fields.add(name, value);
        }
        let head = StoredHead::new(old.status, &old.reason, &fields, old.origin, arrival);
        Self { head, body: self.body.clone() }
    }

    pub(super) fn size(&self) -> usize {
        let lines = self.head.fields.lines();
        let fields = lines.map(|(name, value)| LINE_OVERHEAD_BYTES + name.len() + value.len());
        fields.sum::<usize>() + self.head.reason.len() + self.body.bytes().len()
    }
}
