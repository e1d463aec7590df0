//! The `pools` section, from `upstream` blocks. nginx sets timeouts, retries and TLS on a location,
//! so one upstream may make several pools. This folder may use `model`, `parse` and `yaml`.

mod balancing;
mod health_check;
mod sticky;
mod upstream;

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use evenkeel_config::{Endpoint, HostName, MAX_ATTEMPTS, MAX_BACKENDS};

use self::upstream::Upstream;
use crate::model::certificates::Certificates;
use crate::model::target::{Target, endpoint};
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::parse::values::{self, time_to_yaml};
use crate::yaml::{Map, Yaml};

const NGINX_TIMEOUT_MS: u64 = 60_000;
const TUNNEL_MS: u64 = 3_600_000;

pub struct Pools<'a> {
    /// By name in lower case, as nginx matches them.
    upstreams: BTreeMap<String, (&'a Directive, Option<Upstream>)>,
    certificates: &'a Certificates<'a>,
    made: BTreeMap<String, Yaml>,
    backends: u64,
    /// For each upstream or address, the names of its pools by what their locations set.
    variants: HashMap<String, HashMap<Map, String>>,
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

    /// The name of the pool for `target` as `scope` sets it up; `None` if there can be none.
    pub fn pool_for(&mut self, target: &Target<'_>, scope: &Scope<'_>) -> Result<Option<String>> {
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
        let needs_plain_check = target.is_tls || target.is_grpc;
        let check = upstream.health_check.clone();
        let (retries, failing_statuses) = retries(target, scope, upstream)?;
        let passive = (!upstream.passive_health.is_empty())
            .then(|| upstream.passive_health.clone().with("statuses", failing_statuses));
        let mut own = Map::default()
            .with("passive_health", passive)
            .with("health_check", check.map(|c| c.with("plain", needs_plain_check.then_some(true))))
            .with("timeouts", timeouts(target, scope, upstream)?)
            .with("retries", retries)
            .with("keepalive", (!upstream.keeps_alive && !target.is_grpc).then_some(false))
            .with("protocol", target.is_grpc.then_some("http2"));
        if target.is_tls {
            own = own.always("tls", self.tls(target, scope)?);
        }
        let variants = self.variants.entry(key).or_default();
        if let Some(name) = variants.get(&own) {
            return Ok(Some(name.clone()));
        }
        self.backends += upstream.size;
        if self.backends > MAX_BACKENDS as u64 {
            let why = format!("exceeds the limit of {MAX_BACKENDS} backends in all pools");
            return Err(target.directive.invalid(why));
        }
        let name = free_name(&self.made, name, variants.len());
        if !variants.is_empty() && upstream.size > 1 {
            let text = format!("has settings of its own, so it gets the separate pool `{name}`");
            target.directive.remark(Loss::Changed, text);
        }
        variants.insert(own.clone(), name.clone());
        self.made.insert(name.clone(), upstream.settings.clone().and(own).into());
        Ok(Some(name))
    }

    /// Upstreams that no route uses are kept, for routes that have to be written by hand.
    pub fn into_yaml(mut self, routes: &[Yaml]) -> Map {
        for (key, (block, upstream)) in self.upstreams {
            if let Some(upstream) = upstream.filter(|_| !self.variants.contains_key(&key)) {
                let idle = Map::default().with("upstream_idle", upstream.idle_ms.map(time_to_yaml));
                let settings = (upstream.settings)
                    .with("passive_health", upstream.passive_health)
                    .with("health_check", upstream.health_check)
                    .with("timeouts", idle)
                    .with("keepalive", (!upstream.keeps_alive).then_some(false));
                self.made.insert(free_name(&self.made, block.first(), 0), settings.into());
            }
        }
        let mut in_use = HashSet::new();
        routes.iter().for_each(|route| route.find_values_of("pool", &mut in_use));
        self.made.into_iter().fold(Map::default(), |pools, (name, pool)| {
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

fn timeouts(target: &Target<'_>, scope: &Scope<'_>, upstream: &Upstream) -> Result<Map> {
    let read = |suffix| match scope.one(&target.setting(suffix)) {
        Some(directive) => values::timeout(directive, directive.only()?),
        None => Ok(NGINX_TIMEOUT_MS),
    };
    let unless_usual = |ms| (ms != NGINX_TIMEOUT_MS).then(|| time_to_yaml(ms));
    let silence = read("read_timeout")?;
    Ok(Map::default()
        .with("connect", time_to_yaml(read("connect_timeout")?))
        .with("read", unless_usual(silence))
        .with("write", unless_usual(read("send_timeout")?))
        .with("upstream_idle", upstream.idle_ms.map(time_to_yaml))
        .with("tunnel", (silence > TUNNEL_MS).then(|| time_to_yaml(silence))))
}

/// With the statuses that count against a backend. Unless it is limited, nginx tries every server.
fn retries(target: &Target<'_>, scope: &Scope<'_>, upstream: &Upstream) -> Result<(Map, Vec<u64>)> {
    let mut statuses = Vec::new();
    let mut attempts = (upstream.size > 3).then_some(upstream.size);
    if let Some(tries) = scope.one(&target.setting("next_upstream_tries")) {
        let count = values::number(tries, tries.only()?)?;
        let count = values::clamped(tries, count, 0..=MAX_ATTEMPTS.into());
        attempts = Some(count).filter(|&count| count > 0).or(attempts);
    }
    if let Some(cases) = scope.one(&target.setting("next_upstream")) {
        let has = |word| cases.args.iter().any(|own| own == word);
        statuses.extend(
            cases.args.iter().filter_map(|word| word.strip_prefix("http_")?.parse::<u64>().ok()),
        );
        statuses.retain(|status| (400..600).contains(status) && !has("off"));
        if has("off") {
            attempts = Some(1);
        } else if !has("error") || !has("timeout") || has("non_idempotent") {
            cases.remark(
                Loss::Changed,
                "retries after errors and timeouts, and only where that is safe",
            );
        }
        if !statuses.is_empty() {
            cases.remark(Loss::Changed, "retries a status only within `retries.budget_percent`");
        }
    }
    let retries =
        Map::default().with("attempts", attempts.map(|count| count.min(MAX_ATTEMPTS.into())));
    let failing = statuses.iter().copied().filter(|status| !matches!(status, 403 | 404)).collect();
    Ok((retries.with("statuses", statuses), failing))
}

/// `wanted` as a pool may be named, with a number if that is taken. The first `known` are.
fn free_name(taken: &BTreeMap<String, Yaml>, wanted: &str, known: usize) -> String {
    let parts = wanted.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
    let parts: Vec<_> = parts.filter(|part| part.contains(char::is_alphanumeric)).collect();
    let joined = if parts.is_empty() { "pool".into() } else { parts.join("-") };
    let stem = &joined[..joined.floor_char_boundary(120)];
    let numbered = |number| if number == 1 { stem.to_owned() } else { format!("{stem}-{number}") };
    let mut names = (known + 1..).map(numbered);
    names.find(|name| !taken.contains_key(name)).unwrap_or_default()
}
