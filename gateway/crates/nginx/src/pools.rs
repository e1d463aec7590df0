//! The `pools` section, from `upstream` blocks. nginx sets TLS and the protocol on a location, so one
//! upstream may make several pools. This folder may use `model`, `parse` and `yaml`.

mod attempt_limits;
mod balancing;
mod connections;
mod health_check;
mod shared_pool;
mod sticky;
mod upstream;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use evenkeel_config::{Endpoint, HostName, MAX_BACKENDS};

use self::attempt_limits::AttemptLimits;
use self::shared_pool::{SharedPool, Transport};
use self::upstream::Upstream;
use crate::model::certificates::Certificates;
use crate::model::target::{Target, endpoint};
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::parse::values::time_to_yaml;
use crate::yaml::{Map, Yaml};

pub struct Pools<'a> {
    /// By name in lower case, as nginx matches them.
    upstreams: BTreeMap<String, (&'a Directive, Option<Upstream>)>,
    certificates: &'a Certificates<'a>,
    made: BTreeMap<String, SharedPool>,
    backends: u64,
    /// For each upstream or address, the names of its pools by how they reach their backends.
    variants: HashMap<String, HashMap<Transport, Vec<String>>>,
}

impl<'a> Pools<'a> {
    pub fn new(http: &'a [Directive], certificates: &'a Certificates<'a>) -> Result<Self> {
        let mut upstreams = BTreeMap::new();
        for block in http.iter().filter(|directive| directive.name == "upstream") {
            let name = block.only()?.to_lowercase();
            if let Some((first, _)) = upstreams.insert(name, (block, Upstream::read(block)?)) {
                return Err(block.invalid(format!("is already defined at {}", first.position())));
            }
        }
        let (made, variants) = Default::default();
        Ok(Self { upstreams, certificates, made, backends: 0, variants })
    }

    /// The name of the pool for `target` as `scope` sets it up, with the route's `timeouts` and `retries`;
    /// `None` if there can be no pool. A subrequest has no route, so its pool itself must have those keys.
    pub fn pool_for(
        &mut self,
        target: &Target<'_>,
        scope: &Scope<'_>,
        is_subrequest: bool,
    ) -> Result<Option<(String, Map)>> {
        let key = target.authority.to_lowercase();
        let single;
        let (name, upstream) = match self.upstreams.get(&key) {
            Some((block, upstream)) => (block.first(), upstream),
            None => {
                single = own_address(target).as_ref().map(Upstream::single);
                (&*target.authority, &single)
            }
        };
        let Some(upstream) = upstream else { return Ok(None) };
        let limits = AttemptLimits::read(target, scope, upstream)?;
        let transport = Transport {
            is_grpc: target.is_grpc,
            tls: target.is_tls.then(|| self.tls(target, scope)).transpose()?,
        };
        let variants = self.variants.entry(key).or_default();
        let known: usize = variants.values().map(Vec::len).sum();
        let alike = variants.entry(transport.clone()).or_default();
        let takes_it = |name: &&String| !is_subrequest || self.made[*name].can_have(&limits);
        let name = match alike.iter().find(takes_it) {
            Some(name) => name.clone(),
            None => {
                self.backends += upstream.size;
                if self.backends > MAX_BACKENDS as u64 {
                    let why = format!("exceeds the limit of {MAX_BACKENDS} backends in all pools");
                    return Err(target.directive.invalid(why));
                }
                let name = free_name(&self.made, name, known);
                if known > 0 && upstream.size > 1 {
                    let text =
                        format!("has settings of its own, so it gets the separate pool `{name}`");
                    target.directive.remark(Loss::Changed, text);
                }
                alike.push(name.clone());
                name
            }
        };
        let pool = self.made.entry(name.clone());
        let pool = pool.or_insert_with(|| SharedPool::new(upstream, transport));
        let route_keys = limits.for_route();
        pool.add_location(target.directive, limits, is_subrequest);
        Ok(Some((name, route_keys)))
    }

    /// Gives the `pools` section, and takes out of `routes` the timeouts and retries that their pools have.
    /// Upstreams that no route uses are kept, for routes that have to be written by hand.
    pub fn into_yaml(self, routes: &mut [Yaml]) -> Map {
        let inherited: HashMap<Yaml, Map> = (self.made.iter())
            .filter_map(|(name, pool)| Some((Yaml::from(&**name), pool.limits()?.for_route())))
            .collect();
        for route in routes.iter_mut().filter_map(Yaml::as_map_mut) {
            if let Some(keys) = route.get("pool").and_then(|pool| inherited.get(pool)) {
                route.subtract(keys);
            }
        }
        let mut made: BTreeMap<String, Yaml> =
            self.made.into_iter().map(|(name, pool)| (name, pool.into_yaml().into())).collect();
        for (key, (block, upstream)) in self.upstreams {
            if let Some(upstream) = upstream.filter(|_| !self.variants.contains_key(&key)) {
                let idle = Map::default().with("upstream_idle", upstream.idle_ms.map(time_to_yaml));
                let settings = (upstream.settings)
                    .with("passive_health", upstream.passive_health)
                    .with("health_check", upstream.health_check)
                    .with("timeouts", idle)
                    .with("keepalive", (!upstream.keeps_alive).then_some(false));
                made.insert(free_name(&made, block.first(), 0), settings.into());
            }
        }
        let mut in_use = HashSet::new();
        routes.iter().for_each(|route| route.find_values_of("pool", &mut in_use));
        made.into_iter().fold(Map::default(), |pools, (name, pool)| {
            let is_used = in_use.contains(&Yaml::from(&*name));
            pools.always(&name, if is_used { pool } else { pool.commented("no route leads here") })
        })
    }

    fn tls(&self, target: &Target<'_>, scope: &Scope<'_>) -> Result<Map> {
        let verifies = scope.is_on(&target.setting("ssl_verify"))?;
        let sends_name = scope.is_on(&target.setting("ssl_server_name"))?;
        let own = scope.one(&target.setting("ssl_name")).filter(|own| own.first() != "$proxy_host");
        let name = own.map_or(target.host(), Directive::first);
        let name = HostName::parse(name.split(':').next().unwrap_or_default()).ok();
        if let (Some(own), None) = (own, &name) {
            own.remark(Loss::Dropped, "is not a fixed host name");
        }
        let ca = scope.one(&target.setting("ssl_trusted_certificate")).filter(|_| verifies);
        let ca = ca.map(|ca| self.certificates.ca(ca)).transpose()?.flatten();
        let identity = self.certificates.pair(scope, &target.setting("ssl_certificate"))?;
        Ok(Map::default()
            .with("sni", name.filter(|_| verifies || sends_name).map(|name| name.to_string()))
            .with("insecure_skip_verify", (!verifies).then_some(true))
            .and(ca.unwrap_or_default())
            .and(identity.unwrap_or_default()))
    }
}

fn own_address(target: &Target<'_>) -> Option<Endpoint> {
    let is_bare_word = !target.authority.contains(['.', ':']) && target.authority != "localhost";
    if is_bare_word {
        let text = "names no `upstream` in these files, so it is taken for a host name";
        target.directive.remark(Loss::Changed, text);
    }
    endpoint(&target.authority, target.default_port())
}

/// `wanted` as a pool may be named, with a number if that is taken. The first `known` are.
pub fn free_name<T>(taken: &BTreeMap<String, T>, wanted: &str, known: usize) -> String {
    let parts = wanted.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
    let parts: Vec<_> = parts.filter(|part| part.contains(char::is_alphanumeric)).collect();
    let joined = if parts.is_empty() { "pool".into() } else { parts.join("-") };
    let stem = &joined[..joined.floor_char_boundary(120)];
    let numbered = |number| if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") };
    let mut names = (known + 1..).map(numbered);
    names.find(|name| !taken.contains_key(name)).unwrap_or_default()
}
