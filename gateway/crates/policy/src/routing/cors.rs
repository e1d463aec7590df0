//! Which route's `cors` answers a request.
//!
//! A preflight is routed as the request that it announces. It gives that request's method, but only the names of
//! its headers, and no cookies. So several routes may be candidates: those whose conditions on such values could hold,
//! up to the first route that is sure to match.

use evenkeel_config::{Name, Subject, Variable};
use evenkeel_pool::ShardedArc;

use crate::protocol::cors::{CorsFields, Preflight};
use crate::protocol::message::{Fields, RequestHead};
use crate::protocol::path;
use crate::protocol::refusal::Refusal;
use crate::routing::matching;
use crate::routing::route::Route;
use crate::routing::route_table::Regexes;
use crate::routing::router::{Found, Router};
use crate::routing::variables::RequestView;

/// The CORS fields for a request that routing has `found` a route for, or none. A preflight that the gateway is to
/// answer is given the route that it asks about.
pub(crate) fn decide(
    router: &Router,
    request: &RequestView<'_, impl Fields + ?Sized>,
    listener: Option<&Name>,
    found: &mut Result<Found, Refusal>,
) -> Option<CorsFields> {
    if found.as_ref().is_err_and(|refusal| *refusal != Refusal::NoRoute) {
        return None;
    }
    let own = found.as_ref().ok().map(|found| &*found.route);
    let Some(preflight) = Preflight::of(request.head) else {
        let mut route = own?;
        if route.config.cors.is_none() && route.config.https_redirect.is_some() {
            route = candidates(router, request, listener, |_| false).pop()?;
        }
        return Some(CorsFields::of_request(route.config.cors.as_ref()?, request.head.fields));
    };
    let announced = RequestHead { method: &preflight.method, ..*request.head };
    let announced = RequestView { head: &announced, ..*request };
    let routes = candidates(router, &announced, listener, |subject| is_hidden(subject, &preflight));
    let allows = |route: &Route| {
        route.config.cors.as_ref().is_some_and(|cors| preflight.check(cors).is_ok())
    };
    let route = routes.iter().find(|route| allows(route)).or(routes.last());
    match route.and_then(|route| Some((route, route.config.cors.as_ref()?))) {
        Some((route, cors)) => {
            *found = Ok(route.local_ref().into());
            Some(CorsFields::of_preflight(cors, &preflight))
        }
        // A route must not allow a request that another one would take.
        None => {
            own?.config.cors.as_ref().map(|_| {
                CorsFields::of_refused_preflight("the preflight is for a route without cors")
            })
        }
    }
}

/// The routes that could take a request, in their order, if the conditions on `is_unknown` subjects could go either
/// way. A mere redirect to HTTPS is passed over, since it stands in for the routes that it covers.
fn candidates<'r>(
    router: &'r Router,
    request: &RequestView<'_, impl Fields + ?Sized>,
    listener: Option<&Name>,
    is_unknown: impl Fn(&Subject) -> bool,
) -> Vec<&'r ShardedArc<Route>> {
    let mut routes = Vec::new();
    let Some(resolved) = path::resolved(path::without_query(request.target)) else { return routes };
    let path = path::canonical(&resolved);
    let sure = router.routes.find(request.authority, &path, Regexes::ForPath, |route| {
        let config = &route.config;
        if (config.action.is_only_for_plain() && config.cors.is_none())
            || matching::check_but_for(route, request, listener, &path, &is_unknown).is_err()
        {
            return false;
        }
        let is_sure = !config.conditions.iter().any(|(subject, _)| is_unknown(subject));
        routes.extend((!is_sure).then_some(&**route));
        is_sure
    });
    let order_of = |route: &Route| router.slots.order_of(route);
    routes.retain(|route| sure.is_none_or(|sure| order_of(route) < order_of(sure)));
    routes.sort_by_key(|route| order_of(route));
    routes.extend(sure.map(|sure| &**sure));
    routes
}

/// Whether a preflight does not show what the announced request will have for `subject`.
fn is_hidden(subject: &Subject, preflight: &Preflight<'_>) -> bool {
    match subject {
        Subject::Header(name) => preflight.hides_header(name.as_str()),
        Subject::Cookie(_) => true,
        Subject::Parameter(_) => false,
        Subject::Template(template) => template.variables().any(|variable| match variable {
            Variable::Header(name) => preflight.hides_header(name.as_str()),
            Variable::Cookie(_) | Variable::ClientSubject => true,
            _ => false,
        }),
    }
}
