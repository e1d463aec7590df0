//! The route of a location that passes requests to a backend.

use anyhow::Result;

use crate::directive::{Directive, Loss};
use crate::headers;
use crate::pools::Pools;
use crate::scope::Scope;
use crate::target::Target;
use crate::values::{self, parameter};
use crate::yaml::{Map, Yaml};

#[derive(Clone, PartialEq)]
pub struct Proxy {
    /// As `proxy_pass` names it.
    pub upstream: String,
    pub pool: String,
    pub strips_prefix: bool,
    /// The route's other keys.
    pub settings: Map,
}

impl Proxy {
    /// `None`, with the reason reported, if `pass` does not carry over.
    pub fn read(
        pass: &Directive,
        prefix: &str,
        is_stripped_by_rewrite: bool,
        scope: &Scope<'_>,
        pools: &mut Pools<'_>,
    ) -> Result<Option<Self>> {
        let dropped = |why| {
            pass.remark(Loss::Dropped, why);
            Ok(None)
        };
        let Some(target) = Target::parse(pass)? else { return dropped("needs a variable") };
        // After a `rewrite`, nginx ignores the URI in `proxy_pass`.
        let uri = target.uri.as_deref().filter(|_| !is_stripped_by_rewrite);
        let strips_prefix = match uri {
            None => is_stripped_by_rewrite,
            Some(uri) if uri.trim_end_matches('/') == prefix.trim_end_matches('/') => false,
            Some("/") => true,
            Some(_) => return dropped("replaces the prefix, which a route can only keep or strip"),
        };
        if uri.is_some_and(|uri| uri.ends_with('/') != prefix.ends_with('/')) {
            pass.remark(
                Loss::Changed,
                "keeps one `/` after the prefix, where nginx had two or none",
            );
        }
        let Some(pool) = pools.pool_for(&target, scope)? else {
            return dropped("names no backend that carries over");
        };
        pass.read();
        scope.accept("proxy_redirect", "off");
        let body_limit = match scope.one("client_max_body_size") {
            Some(limit) => values::size_limit(limit)?,
            None => Some("1MiB".into()),
        };
        let settings = Map::default()
            .with("request_headers", headers::for_requests(&target, scope)?)
            .with("response_headers", headers::for_responses(Some(&target), scope)?)
            .with("max_body_size", body_limit)
            .with("rate_limit", rate_limit(scope))
            .with("compression", (compresses(scope)? && !target.is_grpc).then_some(true));
        Ok(Some(Self { upstream: target.authority, pool, strips_prefix, settings }))
    }
}

/// Whether `directive` is the usual `rewrite ^/PREFIX/(.*)$ /$1 break`.
pub fn is_stripping_rewrite(directive: &Directive, prefix: &str) -> bool {
    let ("rewrite", &[pattern, replacement, "break"]) = (&*directive.name, &directive.words()[..])
    else {
        return false;
    };
    let pattern = pattern.trim_start_matches('^').trim_end_matches('$');
    let rest = pattern.strip_prefix(prefix.trim_end_matches('/'));
    matches!(
        (rest, replacement),
        (Some("/(.*)" | "/?(.*)"), "/$1") | (Some("(/.*)" | "(.*)"), "$1")
    )
}

fn compresses(scope: &Scope<'_>) -> Result<bool> {
    let is_on = scope.is_on("gzip")?;
    if let Some(gzip) = scope.one("gzip").filter(|_| is_on) {
        gzip.remark(Loss::Changed, "covers text, JSON, XML and JavaScript, whatever `gzip_types`");
    }
    Ok(is_on)
}

/// A lone `limit_req` by the client's address. Any other is left for the report.
fn rate_limit(scope: &Scope<'_>) -> Option<Map> {
    let [limit] = *scope.peek("limit_req") else { return None };
    if scope.peek("limit_req_dry_run").iter().any(|dry_run| dry_run.first() == "on") {
        limit.remark(Loss::Dropped, "is only a dry run");
        return None;
    }
    let name = argument(limit, "zone")?;
    let zone = scope.peek("limit_req_zone").iter().find(|zone| {
        argument(zone, "zone").and_then(|zone| zone.split(':').next()) == Some(name)
    })?;
    let (count, unit) = argument(zone, "rate")?.split_once("r/")?;
    let per_second = f64::from(count.parse::<u32>().ok()?) / if unit == "m" { 60.0 } else { 1.0 };
    // nginx's burst is on top of the one request that is always let in.
    let burst = u64::from(argument(limit, "burst").unwrap_or("0").parse::<u32>().ok()?) + 1;
    let is_by_client = matches!(zone.first(), "$binary_remote_addr" | "$remote_addr");
    if !is_by_client || !(0.001..=1e6).contains(&per_second) || burst > 1_000_000 {
        return None;
    }
    zone.read();
    limit.remark(Loss::Changed, "counts each route apart, delays nothing and answers 429");
    let per_second = Yaml::Scalar(((per_second * 1e4).round() / 1e4).to_string());
    Some(Map::default().with("per_second", per_second).with("burst", burst))
}

fn argument<'a>(directive: &'a Directive, wanted: &str) -> Option<&'a str> {
    let mut parameters = directive.args.iter().map(|word| parameter(word));
    parameters.find(|&(name, _)| name == wanted).map(|(_, value)| value)
}
