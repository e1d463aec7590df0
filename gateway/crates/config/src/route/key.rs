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

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::Config;

    /// The text names a shared limit's counts. If it changes, old and new gateways count apart during an upgrade.
    #[test]
    fn the_text_of_a_key_stays_the_same() {
        let file = "listeners: [{address: 127.0.0.1:80}]
routes: [{host: a.test, path: /p, headers: {X-A: b}, query: {q: {regex: c}}, respond: {}}]";
        let routes = Config::parse(file.as_bytes(), Path::new("")).unwrap().routes;
        let expected = concat!(
            "any a.test/p by header x-a, query q [",
            r#"(Header("x-a"), Condition { equals: Some(Verbatim("b")), regex: None, "#,
            "present: None, ignore_case: false, not: false }), ",
            r#"(Parameter("q"), Condition { equals: None, regex: Some(Pattern(Regex("c"))), "#,
            "present: None, ignore_case: false, not: false })]",
        );
        assert_eq!(routes[0].key().to_string(), expected);
    }
}
