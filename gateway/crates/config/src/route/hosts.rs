//! A route's list of hosts. Routing, guards and warnings see one route for each host.

use std::collections::HashSet;

use super::RouteConfig;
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
    pub(crate) fn add_for_each_host(mut self, routes: &mut Vec<Self>) {
        match self.hosts.take().filter(|hosts| hosts.len() > 1) {
            Some(hosts) => {
                routes.extend(hosts.0.into_iter().map(|host| Self { host, ..self.clone() }));
            }
            None => routes.push(self),
        }
    }
}
