//! A listener's `tls.passthrough`: the names whose TLS is passed on unopened, and their pools.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::error::ConfigError;
use crate::values::host_pattern::HostPattern;

const MAX_NAMES: usize = 10_000;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(from = "BTreeMap<HostPattern, String>")]
#[schemars(with = "BTreeMap<String, String>")]
pub struct Passthrough {
    pools: BTreeMap<HostPattern, String>,
    /// The names that the listener has certificates for, as those spell them: `a.test` or `*.a.test`.
    own_names: HashSet<String>,
    /// The domains of the wildcards that are a certificate's `host`.
    own_domains: HashSet<String>,
}

impl From<BTreeMap<HostPattern, String>> for Passthrough {
    fn from(pools: BTreeMap<HostPattern, String>) -> Self {
        Self { pools, own_names: HashSet::new(), own_domains: HashSet::new() }
    }
}

impl Passthrough {
    pub fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    /// Each pattern, with its pool.
    pub fn entries(&self) -> impl Iterator<Item = (&HostPattern, &str)> {
        self.pools.iter().map(|(pattern, pool)| (pattern, &**pool))
    }

    /// The pool for a hello with this server name, which must be in lower case. The most exact pattern wins.
    /// Gives `None` if no pattern fits, or if one of the listener's own names fits more exactly.
    pub fn pool_for(&self, name: Option<&str>) -> Option<&str> {
        let pool_of = |pattern| self.pools.get(&pattern).map(String::as_str);
        let Some(name) = name.map(|name| name.trim_end_matches('.')) else {
            return pool_of(HostPattern::Any);
        };
        if let Some(pool) = pool_of(HostPattern::Exact(name.into())) {
            return Some(pool);
        }
        if self.own_names.contains(name) {
            return None;
        }
        for (depth, (dot, _)) in name.match_indices('.').enumerate() {
            let domain = &name[dot + 1..];
            if let Some(pool) = pool_of(HostPattern::Under(domain.into())) {
                return Some(pool);
            }
            // A certificate's own wildcard covers only one label.
            if self.own_domains.contains(domain)
                || (depth == 0 && self.own_names.contains(&format!("*.{domain}")))
            {
                return None;
            }
        }
        pool_of(HostPattern::Any)
    }

    /// Checks the patterns, and notes the names of the listener's certificate files and of its `acme`.
    pub(crate) fn finish<'a>(
        &mut self,
        of_files: impl Iterator<Item = &'a str>,
        of_acme: impl Iterator<Item = &'a str>,
    ) -> Result<(), ConfigError> {
        if self.pools.len() > MAX_NAMES {
            return Err(ConfigError::new(format!("exceeds the limit of {MAX_NAMES} names")));
        }
        if self.pools.is_empty() {
            return Ok(());
        }
        self.own_names = of_acme.map(|name| name.trim_end_matches('.').to_owned()).collect();
        for pattern in self.pools.keys() {
            let HostPattern::Exact(name) = pattern else { continue };
            if name.starts_with('[') || name.parse::<IpAddr>().is_ok() {
                let message =
                    "a client sends no IP address as its server name; write a name, or \"*\"";
                return Err(ConfigError::new(message).under(name));
            }
            if self.own_names.contains(name) {
                let message =
                    "is in `acme` too; its TLS either ends here or is passed on, so keep one";
                return Err(ConfigError::new(message).under(name));
            }
        }
        self.own_names.extend(of_files.map(str::to_owned));
        Ok(())
    }

    /// Adds the `host` of certificates to the listener's own names.
    pub(crate) fn note_own_hosts<'a>(&mut self, hosts: impl Iterator<Item = &'a HostPattern>) {
        for host in hosts.filter(|_| !self.pools.is_empty()) {
            match host {
                HostPattern::Exact(name) => self.own_names.insert(name.clone()),
                HostPattern::Under(domain) => self.own_domains.insert(domain.clone()),
                HostPattern::Any | HostPattern::BeforeAll => continue,
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_exact_name_wins_whether_it_is_passed_on_or_the_listeners_own() {
        let mut names = Passthrough::from(BTreeMap::from([
            (HostPattern::Exact("git.a.test".into()), "exact".to_owned()),
            (HostPattern::Under("a.test".into()), "wide".to_owned()),
            (HostPattern::Under("x.a.test".into()), "narrow".to_owned()),
            (HostPattern::Any, "any".to_owned()),
        ]));
        let of_files = ["git.a.test", "*.a.test", "*.b.test"];
        names.finish(of_files.into_iter(), ["shop.a.test"].into_iter()).unwrap();
        for (name, pool) in [
            (Some("git.a.test."), Some("exact")),
            (Some("shop.a.test"), None),
            (Some("other.a.test"), Some("wide")),
            (Some("deep.er.a.test"), Some("wide")),
            (Some("y.x.a.test"), Some("narrow")),
            (Some("a.test"), Some("any")),
            (Some("www.b.test"), None),
            (Some("deep.er.b.test"), Some("any")),
            (None, Some("any")),
        ] {
            assert_eq!(names.pool_for(name), pool, "{name:?}");
        }
    }
}
