//! The `routes` section. Each host has a route for every path, since the gateway would otherwise try a
//! wider host, which nginx never does.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use anyhow::{Result, ensure};
use evenkeel_config::HostPattern;

use crate::emit::listeners::Listener;
use crate::emit::order;
use crate::model::handler::{Action, Files, Rule};
use crate::model::requests::{Arrival, Requests, Test};
use crate::model::value::Value;
use crate::translate::context::Context;
use crate::translate::phases::Phases;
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
    let (mut routes, mut seen) =
        (Routes { all: Vec::new(), name_listeners: false }, HashSet::new());
    let hosts = servers.iter().flat_map(|server| &server.hosts).chain([&HostPattern::Any]);
    for host in hosts.filter(|&host| seen.insert(host)) {
        // Listeners that treat the host alike share their routes.
        let mut groups = Vec::<(Vec<Map>, Vec<&str>)>::new();
        for listener in listeners.iter().filter(|listener| listener.owner(host).is_some()) {
            let own = order::routes(
                rules(host, listener, context)?.into_iter().map(Rule::into_parts).collect(),
            );
            match groups.iter_mut().find(|(same, _)| *same == own) {
                Some((_, names)) => names.push(&listener.name),
                None => groups.push((own, vec![&listener.name])),
            }
        }
        let first = routes.all.len();
        for (own, names) in groups {
            let names = (names.len() < listeners.len()).then_some(names);
            routes.name_listeners |= names.is_some();
            let start = Map::default()
                .with("host", (*host != HostPattern::Any).then(|| host.to_string()))
                .with("listeners", names);
            routes.all.extend(own.into_iter().map(|route| Yaml::from(start.clone().and(route))));
        }
        ensure!(
            routes.all.len() <= MAX_ROUTES,
            "names times locations exceed the limit of {MAX_ROUTES} routes"
        );
        if let Some(first) =
            routes.all.get_mut(first).filter(|_| *host == HostPattern::Any && first > 0)
        {
            *first = first.clone().commented("Any other host: nginx's default server");
        }
    }
    Ok(routes)
}

/// For any host, the servers whose names are regexes come ahead of the default one.
fn rules<'a>(
    host: &HostPattern,
    listener: &Listener<'_, 'a>,
    context: &Context<'a>,
) -> Result<Vec<Rule<'a>>> {
    let mut rest = Requests::all(Rc::new(Arrival {
        is_tls: listener.listen.is_tls,
        needs_certificate: crate::emit::listener_tls::verification(&listener.servers)
            .filter(|_| listener.listen.is_tls)
            .map(|mode| mode == "on"),
        port: listener.listen.address.port(),
        has_trusted_proxies: !listener.trust.proxies.is_empty(),
        host: if let HostPattern::Exact(name) = host { Some(name.clone()) } else { None },
    }));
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
        if listener.servers.len() > 1 && !matches!(host, HostPattern::Exact(_)) {
            confine_closed_paths(&mut own);
        }
        rules.extend(own);
    }
    Ok(rules)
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
