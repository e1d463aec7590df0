//! The `routes` section.
//!
//! Requests that have no route fall to a shorter path or a wider host, which nginx never lets them
//! do. So a place that does not carry over gets a closed route wherever another would take it.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, ensure};
use evenkeel_config::HostPattern;

use crate::directive::Loss;
use crate::hosts::Host;
use crate::listeners::{Listeners, wider_than};
use crate::location_handler::{Action, LocationHandler};
use crate::locations::prefixes;
use crate::pools::Pools;
use crate::proxy_pass::Proxy;
use crate::redirect::Redirect;
use crate::servers::Server;
use crate::yaml::{Map, Yaml};

const MAX_ROUTES: usize = 100_000;

/// In the order of the servers, with those for any host last.
pub fn build<'a>(
    servers: &[Server<'a>],
    listeners: &Listeners<'a>,
    pools: &mut Pools<'_>,
) -> Result<Vec<Yaml>> {
    let mut seen = HashSet::new();
    let names = servers.iter().flat_map(|server| &server.hosts).chain([&HostPattern::Any]);
    let names: Vec<_> = names.filter(|&name| seen.insert(name)).collect();
    let (mut hosts, mut count) = (HashMap::new(), 0);
    for &name in &names {
        let Some(host) = Host::settle(name, listeners) else { continue };
        count += host.places.len();
        ensure!(
            count <= MAX_ROUTES,
            "names times locations exceed the limit of {MAX_ROUTES} routes"
        );
        hosts.insert(name, host);
    }

    let mut routes = Vec::new();
    for (name, host) in names.iter().filter_map(|&name| Some((name, hosts.get(name)?))) {
        let falls_to_another = wider_than(name).iter().any(|wider_name| {
            hosts.get(wider_name).is_some_and(|wider| {
                !std::ptr::eq(wider.server, host.server)
                    && wider.places.values().any(|place| is_answered(place, wider_name))
            })
        });
        let mut own = Vec::new();
        for (path, place) in &host.places {
            let mut above = prefixes(path).skip(1).filter_map(|prefix| host.places.get(prefix));
            // TLS requests for a host that is only redirected to TLS belong to a wider one.
            let is_handed_on = !host.is_secure && matches!(place.action, Action::Redirect(..));
            let would_fall = above.any(|above| is_answered(above, name))
                || falls_to_another && path.is_empty() && !is_handed_on;
            let start = Map::default().with("host", spelling(name));
            let start = start.with("path", (!path.is_empty()).then_some(&**path));
            let rest = outcome(place, name, would_fall, pools);
            own.extend((!rest.is_empty()).then(|| Yaml::from(start.and(rest))));
        }
        if let Some(first) = own.first_mut().filter(|_| *name == HostPattern::Any) {
            *first = first.clone().commented("Any other host: nginx's default server");
        }
        routes.extend(own);
    }
    Ok(routes)
}

/// Whether its route does anything for requests over TLS.
fn is_answered(place: &LocationHandler<'_>, host: &HostPattern) -> bool {
    match &place.action {
        Action::Redirect(redirect, _) => !redirect.is_upgrade(host),
        _ => place.has_backend(),
    }
}

/// The keys after `host` and `path` of the route that `place` needs. An empty map is no route.
fn outcome(
    place: &LocationHandler<'_>,
    host: &HostPattern,
    would_fall: bool,
    pools: &mut Pools<'_>,
) -> Map {
    let redirecting = |redirect: Option<&Redirect>| {
        Map::default().with("redirect", redirect.map(|redirect| redirect.to_yaml(host)))
    };
    let mut route = redirecting(place.upgrade.as_ref());
    match &place.action {
        Action::Proxy(proxy) => {
            pools.mark_used(&proxy.pool);
            return proxying(route, proxy.pool.as_str().into(), proxy);
        }
        Action::Guarded(proxy, guard) => {
            let comment = format!("nginx: {}, behind `{guard}`", proxy.pool);
            let closed = Yaml::from(pools.closed()).commented(comment);
            return proxying(route, closed, proxy);
        }
        Action::Redirect(redirect, _) if redirect.is_downgrade(host) => {
            place
                .source
                .remark(Loss::Dropped, "leads to plain HTTP on its own host, and would loop");
        }
        Action::Redirect(redirect, headers) => {
            route = redirecting(Some(redirect)).with("response_headers", headers.clone());
            if !redirect.is_upgrade(host) {
                return route;
            }
        }
        Action::Refuse | Action::Other => {}
    }
    if would_fall {
        let loss = if place.action == Action::Refuse { Loss::Access } else { Loss::Changed };
        let text = match &*place.source.name {
            "server" => "answers 503 where no location matches, lest another server take it",
            _ => "gets a closed route, which answers 503, lest another route take its requests",
        };
        place.source.remark(loss, text);
        route = route.with("pool", pools.closed());
    }
    route
}

fn proxying(route: Map, pool: Yaml, proxy: &Proxy) -> Map {
    route
        .with("pool", pool)
        .with("strip_prefix", proxy.strips_prefix.then_some(true))
        .and(proxy.settings.clone())
}

fn spelling(host: &HostPattern) -> Option<String> {
    match host {
        HostPattern::Exact(name) => Some(name.clone()),
        HostPattern::Under(domain) => Some(format!("*.{domain}")),
        HostPattern::Any => None,
    }
}
