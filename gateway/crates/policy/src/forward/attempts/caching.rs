//! What the cache asks of a request's attempts.

use tokio::time::Instant;

use super::Attempts;
use super::results::Received;
use crate::edits::response_edits::{ResponseEdits, RouteEdits};
use crate::forward::sticky;
use crate::protocol::framing::Framing;
use crate::protocol::message::{Fields, OwnedFields, edited};

impl Attempts {
    /// The pool of the present attempt. Within a split, a failure can change it.
    pub fn pool_name(&self) -> &str {
        &self.pool_ref.pool.name
    }

    /// A response's fields without its framing, its load report and all else that concerns only one connection.
    pub fn end_to_end_fields(
        &self,
        fields: &(impl Fields + ?Sized),
        received: Received,
    ) -> OwnedFields {
        let report = received.has_load_report.then_some(&self.config.ralb);
        let framing = Framing::NoBody { declared: None };
        edited(fields, &ResponseEdits::new(fields, framing, report, RouteEdits::default()))
    }

    /// The `Set-Cookie` of `sticky` for a request that has no backend. A new client is bound even so, since in a
    /// split its next request must reach the same pool.
    pub(crate) fn sticky_cookie_for_hit(
        &self,
        is_secure: bool,
        response: &(impl Fields + ?Sized),
        now: Instant,
    ) -> Option<Vec<u8>> {
        let settings = self.config.sticky.as_ref().filter(|_| self.lease.is_none())?;
        let backend = match self.sticky {
            Some(own) => sticky::is_renewed(settings, response).then_some(own),
            None => self.pool_ref.with_snapshot(|pool| pool.choose(self.hash_key.as_deref(), now)),
        };
        Some(sticky::cookie(settings, backend?, is_secure))
    }
}
