//! A route's list of hosts. Routing, guards and warnings see one route for each host.

use std::collections::HashSet;
use std::sync::Arc;

use super::RouteConfig;
use super::key::RouteKey;
use crate::diagnostics::error::ConfigError;
use crate::values::host_pattern::HostPattern;

impl RouteConfig {
    /// Sets `host` to the first of the list.
    pub(super) fn check_hosts(&mut self) -> Result<(), ConfigError> {
        let hosts = self.hosts.as_deref().unwrap_or(&[HostPattern::Any]);
        let Some(first) = hosts.first() else {
            let why = "is empty, so nothing would match; leave it out for all";
            return Err(ConfigError::new(why).under("host"));
        };
        let mut seen = HashSet::new();
        if let Some(twice) = hosts.iter().find(|&host| !seen.insert(host)) {
            return Err(ConfigError::new(format!("lists {twice} twice; keep one")).under("host"));
        }
        if self.before_hosts && hosts != [HostPattern::Any] {
            let why = "is for every host; leave `host` out";
            return Err(ConfigError::new(why).under("before_hosts"));
        }
        self.host = if self.before_hosts { HostPattern::BeforeAll } else { first.clone() };
        Ok(())
    }

    /// Adds the finished route to `routes`, once for each of its hosts.
    pub(crate) fn add_for_each_host(mut self, routes: &mut Vec<Arc<Self>>) {
        let Some(hosts) = self.hosts.take().filter(|hosts| hosts.len() > 1) else {
            self.identify();
            return routes.push(Arc::new(self));
        };
        let copies = hosts.0.into_iter().enumerate().map(|(index, host)| {
            let mut copy = Self { host, is_for_further_host: index > 0, ..self.clone() };
            copy.identify();
            copy
        });
        let copies: Vec<_> = copies.collect();
        // The least identity does not depend on the order of the list.
        let shared = copies.iter().min_by_key(|copy| copy.identity()).map(Self::key);
        routes.extend(
            copies.into_iter().map(|copy| Arc::new(Self { key_of_list: shared.clone(), ..copy })),
        );
    }

    /// The key that the counts of this route's limits go by. All the hosts of a list have the same.
    pub fn key_for_limits(&self) -> RouteKey {
        self.key_of_list.clone().unwrap_or_else(|| self.key())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::Config;

    fn load(routes: &str) -> Result<Config, String> {
        let text = format!("listeners: [{{address: 127.0.0.1:80}}]\nroutes: [{routes}]");
        Config::parse(text.as_bytes(), Path::new("")).map_err(|error| error.to_string())
    }

    #[test]
    fn each_host_of_a_list_has_the_route_at_its_place_in_the_file() {
        let config =
            load(r#"{path: /a, respond: {}}, {host: [A.test, "*.b.test", "*"], respond: {}}"#);
        let routes = config.unwrap().routes;
        let listed: Vec<_> = routes.iter().map(|own| format!("{} {own}", own.position())).collect();
        assert_eq!(
            listed,
            ["routes[0] */a", "routes[1] a.test/", "routes[1] *.b.test/", "routes[1] */"]
        );
    }

    #[test]
    fn the_hosts_of_a_route_share_its_limits_but_not_with_its_redirect_to_https() {
        let file = "listeners: [{address: 127.0.0.1:80}]
routes: [{host: [a, b], redirect: https}, {host: [b, a], respond: {}}]";
        let routes = Config::parse(file.as_bytes(), Path::new("")).unwrap().routes;
        let keys = Vec::from_iter(routes.iter().map(|route| route.key_for_limits()));
        assert!(keys[0] == keys[1] && keys[1] != keys[2] && keys[2] == keys[3], "{keys:?}");
    }

    #[test]
    fn a_clash_names_the_host_that_has_it() {
        let both = |keys: &str| format!("{{host: b, {keys}}}, {{host: [a, b], {keys}}}");
        let error = load(&both("respond: {}")).unwrap_err();
        assert!(error.contains("routes[1]: b/ is already matched by routes[0]"), "{error}");
        let warnings = load(&both("regex: x, respond: {}")).unwrap().warnings();
        assert!(
            matches!(&warnings[..], [only] if only.contains("never match for b,")),
            "{warnings:?}"
        );
    }

    #[test]
    fn the_copies_count_toward_the_size_of_the_file() {
        let hosts = Vec::from_iter((0..100).map(|n| format!("h{n}"))).join(",");
        let route = format!("{{host: [{hosts}], respond: {{body: {}}}}}", "x".repeat(1 << 20));
        assert!(load(&route).unwrap_err().contains("64 MiB"));
    }
}
