//! What answers a client in place of a backend's response: an error page, with `intercept_errors`, or the
//! internal route that `X-Accel-Redirect` names.
//!
//! Only the final response to a client's own request is asked about. So neither an auth service, nor a mirror,
//! nor a fetch of the cache in the background can divert anything.

pub mod carried;
pub mod internal_redirect;

use evenkeel_config::ErrorStatus;

use self::internal_redirect::Redirect;
use crate::edits::reply::Reply;
use crate::forward::attempts::Attempts;
use crate::forward::attempts::results::Received;
use crate::protocol::framing::Framing;
use crate::protocol::internal_target::ACCEL_REDIRECT;
use crate::protocol::message::{Fields, is_among};
use crate::request::RequestState;

/// The fields that a client needs in order to act on a 401, 405, 407, 429 or 503.
const KEPT_FROM_ERRORS: [&str; 4] =
    ["allow", "proxy-authenticate", "retry-after", "www-authenticate"];

/// What the client gets in place of a backend's response.
pub enum Diversion {
    Page(Reply),
    Redirect(Redirect),
}

impl RequestState {
    /// Whether a backend may send the request on to an internal route, for which its head must be kept.
    #[inline]
    pub fn may_be_redirected(&self) -> bool {
        self.routed.route.as_ref().is_some_and(|own| own.follows_redirects)
    }

    /// `None` if the response with this head goes to the client. As in nginx, an error page comes before a redirect.
    #[inline]
    pub fn diversion(
        &self,
        status: u16,
        fields: &(impl Fields + ?Sized),
        attempts: &Attempts,
    ) -> Option<Box<Diversion>> {
        if status >= 400
            && let Some(page) = self.page_for_error(status, fields)
        {
            return Some(Box::new(Diversion::Page(page)));
        }
        if status < 200 || !self.may_be_redirected() {
            return None;
        }
        let value = fields.value(ACCEL_REDIRECT)?;
        let framing = Framing::NoBody { declared: None };
        let received = Received { framing, has_load_report: false };
        let edits = self.response_edits(status, fields, received, attempts);
        Some(Box::new(Diversion::Redirect(Redirect::new(value, status, fields, edits))))
    }

    #[cold]
    fn page_for_error(&self, status: u16, fields: &(impl Fields + ?Sized)) -> Option<Reply> {
        let route = self.routed.route.as_ref().filter(|own| own.config.intercept_errors)?;
        let is_grpc = self.is_grpc_call
            || fields
                .value("content-type")
                .is_some_and(|kind| kind.starts_with(b"application/grpc"));
        if is_grpc || !route.config.error_pages.contains_key(&ErrorStatus(status)) {
            return None;
        }
        let is_kept = |name: &str| {
            is_among(name, &KEPT_FROM_ERRORS)
                || (status == 416 && is_among(name, &["content-range"]))
        };
        let mut reply = Reply::status(status);
        for (name, value) in fields.lines().filter(|(name, _)| is_kept(name)) {
            reply = reply.with(name.to_owned(), value);
        }
        Some(reply.finish(&self.routed))
    }
}
