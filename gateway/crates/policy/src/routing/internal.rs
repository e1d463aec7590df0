//! `internal` routes, which only a backend's redirect can reach.

use evenkeel_config::Name;
use evenkeel_pool::LocalRef;
use percent_encoding::{CONTROLS, percent_encode};

use crate::protocol::message::Fields;
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::routing::matching;
use crate::routing::route::Route;
use crate::routing::route_table::Regexes;
use crate::routing::router::{Found, Router};
use crate::routing::variables::RequestView;

impl Router {
    /// The first internal route that takes `request`, whose target must be resolved.
    pub(crate) fn find_internal(
        &self,
        request: &RequestView<'_, impl Fields + ?Sized>,
        listener: Option<&Name>,
    ) -> Option<LocalRef<Route>> {
        let path = path::canonical(path::without_query(request.target));
        let found = self.routes.find(request.authority, &path, Regexes::ForPath, |route| {
            route.config.internal && matching::check(route, request, listener, &path).is_ok()
        });
        found.map(|route| route.local_ref())
    }

    /// Whether a client's request, for which routing has `found` this, names an internal route in any spelling.
    pub(crate) fn is_for_internal_route(
        &self,
        request: &RequestView<'_, impl Fields + ?Sized>,
        listener: Option<&Name>,
        found: &Result<Found, Refusal>,
    ) -> bool {
        match found {
            Ok(found) => {
                found.route.config.internal
                    || found.guarding.iter().any(|guard| guard.config.internal)
            }
            // The request is refused in any case, but a 400 would tell that the route exists.
            Err(Refusal::AmbiguousPath) => path::decoded(request.target).is_some_and(|decoded| {
                let target = percent_encode(&decoded, CONTROLS).to_string();
                let request = RequestView { target: target.as_bytes(), ..*request };
                self.find_internal(&request, listener).is_some()
            }),
            Err(_) => false,
        }
    }
}
