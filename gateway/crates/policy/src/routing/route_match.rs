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
    others: Option<Box<OtherVariables>>,
}

/// Variables that the access log wants from a route's guards, whether or not the route reads them itself.
struct OtherVariables(Vec<(Variable, Option<Vec<u8>>)>);

impl RouteMatch {
    #[inline]
    pub fn new(route: LocalRef<Route>, request: &RequestView<'_, impl Fields + ?Sized>) -> Self {
        let values = if route.variables.is_empty() { Vec::new() } else { values(&route, request) };
        Self { route, values, others: None }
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
        for (name, value) in self.others.iter_mut().flat_map(|others| &mut others.0) {
            *value = value_of(name).or(value.take());
        }
    }

    /// Makes [`Self::learn`] keep these variables too.
    pub fn also_learn<'a>(&mut self, names: impl Iterator<Item = &'a Variable>) {
        let others: Vec<_> = names.map(|name| (name.clone(), None)).collect();
        self.others = (!others.is_empty()).then(|| Box::new(OtherVariables(others)));
    }

    /// What a guard has learned of a variable that was given to [`Self::also_learn`].
    pub fn also_learned(&self, variable: &Variable) -> Option<&[u8]> {
        self.others.as_ref()?.0.iter().find(|(name, _)| name == variable)?.1.as_deref()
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
