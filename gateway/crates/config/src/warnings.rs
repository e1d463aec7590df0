//! Settings that are valid, but do nothing where they stand or seldom mean what their author
//! thinks. This folder reads the finished configuration, so it may use every other, and none uses
//! it.

mod shadowing;
mod tcp;
mod unguarded;

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_algorithms::{MAX_KETAMA_WEIGHT, Ring, Settings, Weights};

use crate::route::buffer::RouteBuffer;
use crate::route::header_edits::{HeaderEdits, ResponseHeaders};
use crate::route::response_rewrites::RedirectRewrites;
use crate::values::template::{TARGET, Template};
use crate::{
    Action, Config, HealthCheckConfig, HostPattern, PoolConfig, ProbeKind, RouteConfig, Variable,
};

impl Config {
    /// Each is a key's path, the warning and the likely fix.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for route in &self.routes {
            warnings.extend(
                of_route(route).iter().map(|warning| format!("{}.{warning}", route.position())),
            );
        }
        warnings.extend(shadowing::hidden(&self.routes).into_iter().map(|(route, earlier)| {
            let (own, other) = (route.position(), earlier.position());
            let shares_position = |twin: &&Arc<RouteConfig>| twin.position == route.position;
            let is_one_of_many = self.routes.iter().filter(shares_position).nth(1).is_some();
            let host = if is_one_of_many { format!(" for {}", route.host) } else { String::new() };
            format!("{own}: can never match{host}, since {other} takes all its requests; remove it, or raise its `priority`")
        }));
        warnings.extend(unguarded::warnings(self));
        warnings.extend(tcp::warnings(self));
        warnings.extend(self.clashing_cookies());
        // A route with a list of hosts has been judged once for each.
        let mut seen = std::collections::HashSet::new();
        warnings.retain(|warning| seen.insert(warning.clone()));
        for (name, pool) in &self.pools {
            warnings.extend(of_pool(pool).iter().map(|warning| format!("pools.{name}.{warning}")));
        }
        let buffers = &self.server.buffers;
        if buffers.disk > 0 && !buffers.directory.is_dir() {
            warnings.push(format!(
                "server.buffers.directory: {} is not a directory, so large bodies are not buffered",
                buffers.directory.display()
            ));
        }
        let log_name = self.access_log.as_ref().and_then(|log| log.path.as_ref());
        if log_name.is_some_and(|path| {
            path.ends_with("off") || (path.ends_with("stdout") && !path.starts_with("/dev"))
        }) {
            warnings.push(
                "access_log.path: names a file; write \"-\" for standard output, \
                 or leave `access_log` out for no log"
                    .into(),
            );
        }
        warnings
    }

    /// A browser keeps one cookie of a name and path for a host. The pools of one split may share it.
    fn clashing_cookies(&self) -> Vec<String> {
        let (mut first_routes, mut warnings) = (HashMap::new(), Vec::new());
        for route in &self.routes {
            for pool in route.action.serving_pools() {
                let Some(sticky) = &self.pools[pool].sticky else { continue };
                let first = *first_routes
                    .entry((&route.host, &sticky.cookie, &sticky.path))
                    .or_insert(route);
                if first.action.pools().iter().all(|(other, _)| other != pool) {
                    warnings.push(format!(
                        "pools.{pool}.sticky.cookie: overwrites that of the pool of {}; give it another name",
                        first.position()
                    ));
                }
            }
        }
        warnings.sort_unstable();
        warnings.dedup();
        warnings
    }
}

fn of_route(route: &RouteConfig) -> Vec<String> {
    let mut warnings = Vec::new();
    if matches!(&route.host, HostPattern::Exact(name) if name == "_") {
        warnings.push("host: `_` matches only that name; leave `host` out to match any".into());
    }
    if route.path.ends_with(['$', ';']) || route.path.contains('{') {
        warnings.push("path: is matched letter for letter; write only the plain prefix".into());
    }
    warnings.extend(of_header_edits(&route.request_headers, &route.response_headers));
    for share in &route.share_edits {
        let own = of_header_edits(&share.request_headers, share.response_headers());
        warnings.extend(own.iter().map(|warning| format!("split.{}.{warning}", share.pool)));
    }
    if matches!(&route.action, Action::Redirect(to) if to.location.iter().any(looks_like_template))
    {
        warnings.push(
            "redirect.location: is sent as written; for variables, write `{template: \"/a{uri}\"}`"
                .into(),
        );
    }
    if route.rewrite.as_ref().is_some_and(|path| path.0.literals().any(|text| text.contains("$1")))
    {
        warnings
            .push(format!("{}: sends `$1` as written; a group is `{{1}}`", route.rewrite_key()));
    }
    if let Some(files) = route.files.as_ref().filter(|files| !files.root.is_dir()) {
        warnings.push(format!(
            "files.root: {} is not a directory, so every file is missing",
            files.root.display()
        ));
    }
    if route.cors.as_ref().is_some_and(|cors| cors.origins.is_empty()) {
        warnings.push("cors.origins: is empty, so no other origin may read the answers".into());
    }
    warnings.extend(route.jwt.iter().flat_map(|jwt| jwt.warnings()).map(String::from));
    let lacks_split = route.split_failover.is_some() && !route.action.is_split();
    warnings.extend(without_effect([("split_failover", lacks_split, "without `split`")]));
    if route.action.pools().is_empty() {
        let edits = &route.request_headers;
        let copied_claims = route.jwt.as_ref().map_or(0, |jwt| jwt.copy_claims.len());
        let rewrites_redirects = !matches!(route.rewrite_redirects, RedirectRewrites::None);
        warnings.extend(without_effect([
            (
                "request_headers",
                edits.new_fields().count() > copied_claims || !edits.remove.is_empty(),
                "without `pool`",
            ),
            ("jwt.copy_claims", copied_claims > 0, "without `pool`"),
            ("max_body_size", route.max_body_size != 0, "without `pool`"),
            ("buffer", route.buffer != RouteBuffer::default(), "without `pool`"),
            ("timeouts", route.timeouts.is_some(), "without `pool`"),
            ("retries", route.retries.is_some(), "without `pool`"),
            ("mirror", !route.mirrors().is_empty(), "without `pool`"),
            ("rewrite_redirects", rewrites_redirects, "without `pool`"),
            ("rewrite_cookies", route.rewrite_cookies.is_some(), "without `pool`"),
        ]));
    }
    warnings
}

fn of_header_edits(request: &HeaderEdits, response: &[ResponseHeaders]) -> Vec<String> {
    let mut warnings = Vec::new();
    let responses = response.iter().map(|block| ("response_headers", &block.edits));
    for (key, edits) in responses.chain([("request_headers", request)]) {
        for (name, _) in edits.new_fields().filter(|(_, value)| looks_like_template(value)) {
            let verb = if edits.sets(name) { "set" } else { "add" };
            warnings.push(format!(
                "{key}.{verb}.{name}: is sent as written, since variables are not expanded in plain text; \
                 write `{{template: \"{{client_ip}}\"}}`, or run with --expand-env"
            ));
        }
    }
    warnings
}

fn of_pool(pool: &PoolConfig) -> Vec<String> {
    let mut weights = pool.backends.iter().map(|entry| entry.params.weight).filter(|&w| w != 0);
    let weights_differ = weights.next().is_some_and(|first| weights.any(|weight| weight != first));
    let mut warnings = without_effect([
        (
            "backends[].weight",
            weights_differ && pool.algorithm.definition().weights == Weights::Equal,
            &format!("with `algorithm: {}`, unlike with `vnswrr` or `swrr`", pool.algorithm.name()),
        ),
        (
            "queue",
            pool.queue.is_some()
                && pool.discovery.is_empty()
                && pool.backends.iter().all(|entry| entry.params.max_conns == 0),
            "unless backends have `max_conns`",
        ),
        (
            "prefer_zone",
            pool.prefer_zone.is_some()
                && pool.discovery.is_empty()
                && pool.backends.iter().all(|entry| entry.params.zone != pool.inherited.zone),
            "unless a backend's `zone` is `server.zone`",
        ),
        (
            "tls.ca",
            pool.tls
                .as_ref()
                .is_some_and(|tls| tls.insecure_skip_verify && tls.loaded.ca.is_some()),
            "with `insecure_skip_verify`",
        ),
    ]);
    let total_weight: u64 = pool.backends.iter().map(|entry| u64::from(entry.params.weight)).sum();
    if pool.algorithm_settings() == Settings::Hash(Ring::Ketama) && total_weight > MAX_KETAMA_WEIGHT
    {
        warnings.push(format!(
            "hash.ring: weights that add up to more than {MAX_KETAMA_WEIGHT} are scaled down, \
             so keys will not land as in nginx; use smaller weights"
        ));
    }
    warnings.extend(pool.health_check.iter().flat_map(of_health_check));
    warnings
}

fn of_health_check(check: &HealthCheckConfig) -> Vec<String> {
    let HealthCheckConfig { kind, path, statuses, host, service, .. } = check;
    let (default, is_http) = (HealthCheckConfig::default(), *kind == ProbeKind::Http);
    without_effect([
        ("health_check.path", !is_http && *path != default.path, "without `type: http`"),
        (
            "health_check.statuses",
            !is_http && *statuses != default.statuses,
            "without `type: http`",
        ),
        ("health_check.host", *kind == ProbeKind::Tcp && host.is_some(), "with `type: tcp`"),
        (
            "health_check.service",
            *kind != ProbeKind::Grpc && !service.is_empty(),
            "without `type: grpc`",
        ),
    ])
}

/// Each row is a key, whether it has no effect, and what makes it so.
fn without_effect<const N: usize>(rows: [(&str, bool, &str); N]) -> Vec<String> {
    let ineffective = rows.into_iter().filter(|&(_, has_no_effect, _)| has_no_effect);
    ineffective
        .map(|(key, _, cause)| {
            format!("{key}: has no effect {cause}; change that, or leave it out")
        })
        .collect()
}

/// Plain text with what nginx, a shell or a template would take for a variable.
fn looks_like_template(value: &Template) -> bool {
    value.as_literal().is_some_and(|text| {
        let is_known = |variable: &Variable| match variable {
            Variable::Group(name) => &**name == TARGET,
            _ => true,
        };
        matches!(text.as_bytes(), [b'$', b'a'..=b'z', ..])
            || ["${", "$request_uri", "$host"].iter().any(|mark| text.contains(mark))
            || Template::parse(text).is_ok_and(|template| template.variables().any(is_known))
    })
}
