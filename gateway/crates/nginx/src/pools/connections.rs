//! The pool of a `server` in a `stream` block.

use anyhow::Result;
use evenkeel_config::MAX_ATTEMPTS;

use super::Pools;
use super::upstream::Upstream;
use crate::model::target::Target;
use crate::parse::directive::Directive;
use crate::parse::scope::Scope;
use crate::parse::values::{self, accepted, time_to_yaml};
use crate::yaml::Map;

/// nginx's name, the gateway's, and nginx's default in milliseconds.
const TIMEOUTS: [(&str, &str, u64); 2] =
    [("proxy_connect_timeout", "connect", 60_000), ("proxy_timeout", "tunnel", 600_000)];
/// The attempts that a pool makes unless it says otherwise.
const USUAL_ATTEMPTS: u64 = 3;

impl Pools<'_> {
    /// The keys of the pool for `authority`, an upstream's name or an address. `None` if it is neither.
    pub fn for_connections(
        &self,
        pass: &Directive,
        authority: &str,
        scope: &Scope<'_>,
    ) -> Result<Option<Map>> {
        let upstream = match self.upstreams.get(&authority.to_lowercase()) {
            Some((_, upstream)) => upstream.clone(),
            None => accepted(authority).as_ref().map(Upstream::single),
        };
        let Some(upstream) = upstream else { return Ok(None) };
        let mut timeouts = Map::default();
        for (name, key, default) in TIMEOUTS {
            let own = scope.one(name).map(|own| values::timeout(own, own.only()?)).transpose()?;
            timeouts = timeouts.with(key, time_to_yaml(own.unwrap_or(default)));
        }
        let pool = (upstream.settings)
            .with("passive_health", upstream.passive_health)
            .with("timeouts", timeouts)
            .with("retries", Map::default().with("attempts", attempts(scope, upstream.size)?))
            .with("proxy_protocol", scope.is_on("proxy_protocol")?.then_some("v1"));
        if !scope.is_on("proxy_ssl")? {
            return Ok(Some(pool));
        }
        let authority = authority.into();
        let target = Target { directive: pass, authority, uri: None, is_tls: true, is_grpc: false };
        Ok(Some(pool.always("tls", self.tls(&target, scope)?)))
    }
}

/// Unless it is limited, nginx tries every server.
fn attempts(scope: &Scope<'_>, servers: u64) -> Result<Option<u64>> {
    let tries = scope.one("proxy_next_upstream_tries");
    let tries = tries.map(|tries| values::number(tries, tries.only()?)).transpose()?;
    let attempts = match scope.is_on_by_default("proxy_next_upstream")? {
        true => tries.filter(|&tries| tries > 0).or((servers > USUAL_ATTEMPTS).then_some(servers)),
        false => Some(1),
    };
    Ok(attempts.map(|count| count.min(MAX_ATTEMPTS.into())))
}
