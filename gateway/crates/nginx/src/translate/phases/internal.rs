//! `internal` locations, which a backend may name in `X-Accel-Redirect`.

use evenkeel_config::HostPattern;

use super::{Phases, Rules};
use crate::model::handler::Action;
use crate::model::requests::Requests;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::translate::internal_locations::has_other_use;
use crate::translate::locations::Location;
use crate::translate::servers::Server;

/// Reports the internal locations of `server` that other servers' backends can name too. The routes of a default
/// server, and those for a wildcard or a regex, take the hosts of others wherever those have no route of their own.
pub fn remark_on_reach(server: &Server<'_>, is_default: bool) {
    let is_exact = |host: &HostPattern| matches!(host, HostPattern::Exact(_));
    if is_default || !server.patterns.is_empty() || !server.hosts.iter().all(is_exact) {
        remark_within(server.block, server.block);
    }
}

fn remark_within(block: &Directive, server: &Directive) {
    if let Some(internal) = block.child("internal").filter(|_| !has_other_use(block, server)) {
        internal.remark(
            Loss::Access,
            "can also be named in X-Accel-Redirect by the backends of other servers",
        );
    }
    block.children().iter().for_each(|child| remark_within(child, server));
}

impl<'a> Phases<'_, 'a> {
    /// For requests that have come straight to an internal location. A route with `internal: true` answers
    /// clients with 404, as nginx does.
    pub(super) fn enter_from_outside(
        &self,
        location: &Location<'a>,
        mut requests: Requests,
    ) -> Rules<'a> {
        let Location { block, scope, .. } = location;
        self.context.spend(self.server.block.children().len() / 8, block)?;
        if !self.server.takes_redirects || has_other_use(block, self.server.block) {
            let action = Action::Respond { status: 404, body: None };
            return self.answer(block, action, block, scope, requests);
        }
        if let Some((page, _)) = self.page_that_takes_over(404, scope) {
            page.remark(Loss::Routing, "does not take a client that asks for an internal location");
        }
        (requests.is_internal, requests.body_limit) = (true, None);
        let mut rules = self.enter(location, requests)?;
        for rule in &mut rules {
            rule.handler.is_internal = true;
        }
        Ok(rules)
    }

    /// The route's `accel_redirect`. A server with no internal location of its own follows no redirect.
    pub(super) fn accel_redirect(&self, scope: &Scope<'_>) -> Option<bool> {
        let mut ignored = scope.peek("proxy_ignore_headers").iter().flat_map(|list| &list.args);
        let is_ignored = ignored.any(|name| name.eq_ignore_ascii_case("x-accel-redirect"));
        for list in scope.peek("proxy_ignore_headers").iter().filter(|list| list.args.len() == 1) {
            if list.first().eq_ignore_ascii_case("x-accel-redirect") {
                list.read();
            }
        }
        (self.context.has_internal_routes && (is_ignored || !self.server.takes_redirects))
            .then_some(false)
    }
}
