//! A request that may change what is at its URL removes the responses stored for that (RFC 9111, section 4.4).

use std::sync::Arc;

use evenkeel_policy::UrlKey;
use evenkeel_policy::message::Fields;
use http::StatusCode;

use super::Cache;

/// The URL of a request with an unsafe method.
pub struct Invalidation {
    pub cache: Arc<Cache>,
    pub url: UrlKey,
}

impl Invalidation {
    /// Invalidates before the client hears of its change, so that its next request sees the change.
    pub(super) fn see_response(&self, status: StatusCode, response: &(impl Fields + ?Sized)) {
        if !status.is_success() && !status.is_redirection() {
            return;
        }
        self.cache.remove_url(&self.url);
        let references =
            response.values_of("location").chain(response.values_of("content-location"));
        for url in references.filter_map(|reference| self.url.of_reference(reference)) {
            self.cache.remove_url(&url);
        }
    }
}
