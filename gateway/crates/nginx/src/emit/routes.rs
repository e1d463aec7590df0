//! The `routes` section. Each host has a route for every path, since the gateway would otherwise try a
//! wider host, which nginx never does.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Result, ensure};
use evenkeel_config::HostPattern;

use crate::emit::alternatives::Alternatives;
use crate::emit::listeners::Listener;
use crate::emit::{listener_tls, order};
use crate::model::handler::{Action, Files, Rule};
use crate::model::requests::{Arrival, Requests, Test};
use crate::model::value::Value;
use crate::translate::context::Context;
use crate::translate::phases::Phases;
use crate::translate::phases::internal;
use crate::translate::servers::Server;
use crate::yaml::{Map, Yaml};

const MAX_ROUTES: usize = 100_000;
/// The most pools that the gateway takes in a `split`.
const MAX_SPLIT: usize = 100;

pub struct Routes {
    /// In the order of the servers, with those for any host last.
    pub all: Vec<Yaml>,
    /// Whether any has `listeners`.
    pub name_listeners: bool,
}

pub fn build<'a>(
    servers: &[Server<'a>],
    listeners: &[Listener<'_, 'a>],
    context: &Context<'a>,
) -> Result<Routes> {
    let (mut sites, mut seen, mut count) = (Sites::default(), HashSet::new(), 0);
    let mut alternatives = Alternatives::default();
    listeners.iter().for_each(remark_on_shared_internal_locations);
    let hosts = servers.iter().flat_map(|server| &server.hosts).chain([&HostPattern::Any]);
    for host in hosts.filter(|&host| seen.insert(host)) {
        // Listeners that treat the host alike share their routes.
        let mut groups = Vec::<(Vec<Map>, Vec<&str>)>::new();
        let mut group_of = HashMap::<_, usize>::new();
        for listener in listeners {
            let Some(server) = listener.owner(host) else { continue };
            let key = (std::ptr::from_ref(server), arrival(host, listener));
            // For any host, the listener's other servers count too.
            if let Some(&group) =
                group_of.get(&key).filter(|_| matches!(host, HostPattern::Exact(_)))
            {
                groups[group].1.push(&listener.name);
                continue;
            }
            let parts = rules(host, listener, context)?.into_iter().map(Rule::into_parts);
            let own = order::routes(parts.collect(), &mut alternatives);
            let group = groups.iter().position(|(same, _)| *same == own).unwrap_or(groups.len());
            if group == groups.len() {
                groups.push((own, Vec::new()));
            }
            groups[group].1.push(&listener.name);
            group_of.insert(key, group);
        }
        count += groups.iter().map(|(own, _)| own.len()).sum::<usize>();
        ensure!(
            count <= MAX_ROUTES,
            "names times locations exceed the limit of {MAX_ROUTES} routes"
        );
        for group in groups {
            let place = sites.len();
            sites.entry(group).or_insert((place, Vec::new())).1.push(host);
        }
    }
    Ok(write(sites, listeners.len()))
}

/// For each list of routes and the names of its listeners: its place in the file, and the hosts that have it.
type Sites<'s> = HashMap<(Vec<Map>, Vec<&'s str>), (usize, Vec<&'s HostPattern>)>;

fn write(sites: Sites<'_>, listeners: usize) -> Routes {
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|&(_, (place, _))| place);
    let mut routes = Routes { all: Vec::new(), name_listeners: false };
    for ((own, names), (_, hosts)) in sites {
        let names = (names.len() < listeners).then_some(names);
        routes.name_listeners |= names.is_some();
        let host: Yaml = match hosts[..] {
            [HostPattern::Any] => None::<&str>.into(),
            [only] => only.to_string().into(),
            _ => Vec::from_iter(hosts.iter().map(ToString::to_string)).into(),
        };
        let start = Map::default().with("host", host).with("listeners", names);
        let first = routes.all.len();
        routes.all.extend(own.into_iter().map(|route| Yaml::from(start.clone().and(route))));
        let comment = match hosts[..] {
            [HostPattern::Any] if first > 0 => "Any other host: nginx's default server",
            [_, .., HostPattern::Any] => {
                "\"*\" is any other host, since this is nginx's default server"
            }
            _ => continue,
        };
        if let Some(first) = routes.all.get_mut(first) {
            *first = first.clone().commented(comment);
        }
    }
    routes
}

fn arrival(host: &HostPattern, listener: &Listener<'_, '_>) -> Arrival {
    Arrival {
        is_tls: listener.listen.is_tls,
        needs_certificate: listener_tls::verification(&listener.servers)
            .filter(|_| listener.listen.is_tls)
            .map(|mode| mode == "on"),
        port: listener.listen.address.port(),
        has_trusted_proxies: !listener.trust.proxies.is_empty(),
        host: if let HostPattern::Exact(name) = host { Some(name.clone()) } else { None },
    }
}

fn remark_on_shared_internal_locations(listener: &Listener<'_, '_>) {
    let redirecting: Vec<_> =
        listener.servers.iter().filter(|server| server.takes_redirects).collect();
    let default = listener.owner(&HostPattern::Any);
    for server in redirecting.iter().filter(|_| redirecting.len() > 1) {
        internal::remark_on_reach(server, default.is_some_and(|own| std::ptr::eq(own, **server)));
    }
}

/// For any host, the servers whose names are regexes come ahead of the default one.
fn rules<'a>(
    host: &HostPattern,
    listener: &Listener<'_, 'a>,
    context: &Context<'a>,
) -> Result<Vec<Rule<'a>>> {
    let mut rest = Requests::all(Rc::new(arrival(host, listener)));
    let servers = listener.servers.iter().filter(|_| *host == HostPattern::Any);
    let mut patterns: Vec<_> =
        servers.flat_map(|server| server.patterns.iter().map(move |own| (own, server))).collect();
    patterns.sort_by_key(|((rank, _), _)| *rank);
    let mut rules = Vec::new();
    for ((_, regex), server) in patterns {
        if let (Some(named), _) =
            rest.divide(&Value::variable("host"), &Test::Matches(regex.clone()), true)
        {
            rules.extend(Phases::new(server, context).run(named)?);
        }
    }
    if let Some(server) = listener.owner(host) {
        let mut own = Phases::new(server, context).run(rest)?;
        if !rules.is_empty() {
            refuse_closed_paths(&mut own);
        }
        if listener.servers.len() > 1 && !matches!(host, HostPattern::Exact(_)) {
            confine_closed_paths(&mut own);
        }
        rules.extend(own);
    }
    Ok(rules)
}

/// Servers whose names are regexes share the default server's `host`, so a route of the default server with
/// `allow: []` and no pool would close its path for them too. A plain 403 does not.
fn refuse_closed_paths(rules: &mut [Rule<'_>]) {
    for Rule { handler, .. } in rules {
        let admits_nobody = handler.guards.get("allow") == Some(&Yaml::List(Vec::new()));
        if admits_nobody && !matches!(handler.action, Action::Proxy(_)) {
            (handler.files, handler.guards) = (None, Map::default());
            handler.action = Action::Respond { status: 403, body: None };
        }
    }
}

/// A route with `allow: []` and no destination closes its path on more exact hosts too, whereas nginx's
/// servers are independent. So each such rule of a server is given that server's own pools and root.
fn confine_closed_paths(rules: &mut [Rule<'_>]) {
    let pools = rules.iter().filter_map(|rule| match &rule.handler.action {
        Action::Proxy(proxy) => Some(proxy.pool.clone()),
        _ => None,
    });
    let pools: BTreeSet<_> = pools.collect();
    let shares =
        pools.iter().take(MAX_SPLIT).fold(Map::default(), |all, pool| all.with(pool, 1_u64));
    let root = rules.iter().rev().find_map(|rule| Some(rule.handler.files.as_ref()?.root.clone()));
    for Rule { matcher, handler } in rules {
        let has_path =
            matcher.exact.is_some() || matcher.regex.is_some() || matcher.starts_with.len() > 1;
        let admits_nobody = handler.guards.get("allow") == Some(&Yaml::List(Vec::new()));
        let has_destination = handler.files.is_some() || matches!(handler.action, Action::Proxy(_));
        if !has_path || !admits_nobody || has_destination {
            continue;
        }
        if pools.is_empty() && root.is_none() {
            handler.action = Action::Respond { status: 403, body: None };
            handler.guards = Map::default();
            continue;
        }
        let destination = match pools.len() {
            1 => Map::default().with("pool", pools.first().cloned()),
            _ => Map::default().with("split", shares.clone()),
        };
        handler.action = Action::NotFound;
        handler.guards = destination.and(handler.guards.clone());
        handler.files = root.clone().map(|root| Files {
            root,
            response_headers: handler.response_headers.clone(),
            ..Files::default()
        });
    }
}
