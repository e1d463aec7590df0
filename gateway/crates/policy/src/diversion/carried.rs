//! The fields of a redirecting response that reach the client. They are those that nginx keeps.

use crate::edits::reply::Reply;
use crate::protocol::message::{Edits, Fields, OwnedFields, is_among};

const NAMES: [&str; 6] = [
    "accept-ranges",
    "cache-control",
    "content-disposition",
    "content-type",
    "expires",
    "set-cookie",
];
/// These describe the body, so a second backend knows them better.
const YIELDING: [&str; 2] = ["accept-ranges", "content-type"];
/// A response has one of each, and the backend that has redirected decides.
const REPLACING: [&str; 2] = ["content-disposition", "expires"];

/// The fields that are carried over to the answer of an internal route.
pub struct CarriedFields(OwnedFields);

impl CarriedFields {
    pub(super) fn of(response: &(impl Fields + ?Sized), edits: &impl Edits) -> Self {
        let mut carried = OwnedFields::new();
        edits.apply(response, |name, value| {
            if is_among(name, &NAMES) {
                carried.add(name, value);
            }
        });
        Self(carried)
    }

    pub fn content_type(&self) -> Option<&str> {
        std::str::from_utf8(self.0.value("content-type")?).ok()
    }

    /// The lines to add to the response of a second backend.
    pub fn lines_for(&self, response: &(impl Fields + ?Sized)) -> Vec<(&str, &[u8])> {
        let yields = |name: &str| is_among(name, &YIELDING) && response.value(name).is_some();
        self.0.lines().filter(|(name, _)| !yields(name)).collect()
    }

    /// Whether a carried line of this name takes the place of the second backend's.
    pub fn replaces(name: &str) -> bool {
        is_among(name, &REPLACING)
    }

    /// Adds the lines to an answer of the gateway's own, which has chosen its type and knows its ranges.
    pub fn add_to(&self, mut reply: Reply) -> Reply {
        for (name, value) in self.0.lines().filter(|(name, _)| !is_among(name, &YIELDING)) {
            reply = reply.with(name.to_owned(), value);
        }
        reply
    }
}
