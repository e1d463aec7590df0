//! What a route is known by from one configuration to the next.

use std::fmt;
use std::sync::Arc;

use super::RouteConfig;

/// What tells a route from the others of its configuration. A route takes over the counts and turns of the
/// previous configuration's route with the same key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RouteKey {
    identity: Arc<str>,
    /// A redirect to HTTPS may match the same requests as the route that serves them.
    is_only_for_plain: bool,
}

/// A text that differs for different keys, and is the same on every gateway. It may hold secrets.
impl fmt::Display for RouteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_only_for_plain { "plain" } else { "any" }, self.identity)
    }
}

impl RouteConfig {
    /// The same for two routes that match the same requests in the same way.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn key(&self) -> RouteKey {
        RouteKey {
            identity: self.identity.clone(),
            is_only_for_plain: self.action.is_only_for_plain(),
        }
    }

    /// Sets the identity, once the host and the conditions are known.
    pub(super) fn identify(&mut self) {
        self.identity = format!("{self} {:?}", self.conditions).into();
    }
}
