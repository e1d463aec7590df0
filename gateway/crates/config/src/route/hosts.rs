//! A route's list of hosts. Routing, guards and warnings see one route for each host.

use std::collections::HashSet;
use std::sync::Arc;

use super::RouteConfig;
use crate::diagnostics::error::ConfigError;
use crate::values::Name;
use crate::values::digest::sha256;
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
        self.identify();
        let Some(hosts) = self.hosts.take().filter(|hosts| hosts.len() > 1) else {
            return routes.push(Arc::new(self));
        };
        self.group_limits();
        for (index, host) in hosts.0.into_iter().enumerate() {
            let mut copy = Self { host, is_for_further_host: index > 0, ..self.clone() };
            copy.identify();
            routes.push(Arc::new(copy));
        }
    }

    /// Gives a group to each limit that has none, so that all the hosts share its counts. The name is the
    /// same after a reload and on other gateways, and its space keeps it apart from the names that a file can give.
    fn group_limits(&mut self) {
        let (identity, host) = (self.identity.clone(), self.host.to_string());
        let rates = self.rate_limit.iter_mut().flat_map(|limits| &mut limits.0);
        let rates = rates.map(|limit| (&mut limit.group, limit.per_second.to_bits()));
        let slots = self.concurrency_limit.iter_mut().flat_map(|limits| &mut limits.0);
        for (index, (group, rate)) in
            rates.chain(slots.map(|limit| (&mut limit.group, 0))).enumerate()
        {
            let digest = sha256(format!("{index} {rate} {identity}").as_bytes());
            let name = format!("of {host} ({})", const_hex::encode(&digest[..8]));
            group.get_or_insert_with(|| Name(name.into()));
        }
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
    fn the_hosts_of_a_route_share_each_of_its_limits() {
        let limits = "rate_limit: [{per_second: 1}, {per_second: 1}], concurrency_limit: {max: 1}";
        let routes = load(&format!("{{host: [a, b], respond: {{}}, {limits}}}")).unwrap().routes;
        let [a, b] = [0, 1].map(|host| {
            let (rates, slots) = (routes[host].rate_limits(), routes[host].concurrency_limits());
            [&rates[0].group, &rates[1].group, &slots[0].group].map(|name| name.clone().unwrap())
        });
        assert!(a == b && a[0] != a[1]);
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
