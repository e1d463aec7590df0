//! The `routes` section. Each host has a route for every path, since the gateway would otherwise try a
//! wider host, which nginx never does.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Result, ensure};
use evenkeel_config::HostPattern;

use crate::emit::listeners::Listener;
use crate::emit::order;
use crate::model::handler::Rule;
use crate::model::requests::{Arrival, Requests, Test};
use crate::model::value::Value;
use crate::translate::context::Context;
use crate::translate::phases::Phases;
use crate::translate::servers::Server;
use crate::yaml::{Map, Yaml};

const MAX_ROUTES: usize = 100_000;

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
        rules.extend(Phases::new(server, context).run(rest)?);
    }
    Ok(rules)
}
