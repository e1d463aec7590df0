//! A route together with what one request gives its templates.

use std::ops::Deref;

use evenkeel_config::Variable;
use evenkeel_pool::LocalRef;

use crate::protocol::message::Fields;
use crate::protocol::path;
use crate::routing::matching;
use crate::routing::route::Route;
use crate::routing::variables::{RequestView, Variables};

/// A route, and one request's values for the variables that the route reads. It owns the values, so it
/// outlasts the request's head.
pub struct RouteMatch {
    route: LocalRef<Route>,
    values: Vec<Vec<u8>>,
}

impl RouteMatch {
    #[inline]
    pub fn new(route: LocalRef<Route>, request: &RequestView<'_, impl Fields + ?Sized>) -> Self {
        let values = if route.variables.is_empty() { Vec::new() } else { values(&route, request) };
        Self { route, values }
    }

    #[inline]
    pub fn variables(&self) -> Variables<'_> {
        Variables { names: &self.route.variables, values: &self.values }
    }

    /// A reference to the route that does not borrow the request's state.
    pub fn route(&self) -> LocalRef<Route> {
        self.route.clone()
    }

    /// Gives values to the variables that `value_of` knows, such as the user that a guard has verified.
    pub fn learn(&mut self, value_of: impl Fn(&Variable) -> Option<Vec<u8>>) {
        for (name, value) in self.route.variables.iter().zip(&mut self.values) {
            if let Some(learned) = value_of(name) {
                *value = learned;
            }
        }
    }
}

impl Deref for RouteMatch {
    type Target = Route;

    fn deref(&self) -> &Route {
        &self.route
    }
}

fn values(route: &Route, request: &RequestView<'_, impl Fields + ?Sized>) -> Vec<Vec<u8>> {
    let sent = path::without_query(request.target);
    let reads_path = route.variables.contains(&Variable::Path) || route.reads_groups();
    let resolved = reads_path.then(|| path::resolved(sent)).flatten();
    let path = resolved.as_deref().unwrap_or(sent);
    let groups = matching::groups(&route.config, request, path).unwrap_or_default();
    route.variables.iter().map(|variable| request.value(variable, path, &groups).into()).collect()
}
