//! Ways around a guard that the gateway leaves open, since the file may mean them: another host, another
//! listener or a stripped prefix that leads to the same pool.

use std::collections::{HashMap, HashSet};

use crate::route::PathMatch;
use crate::{ClientAuth, Config, HostPattern, ListenerConfig, RouteConfig, Subject, Variable};

/// How many open routes for one pool and path a guard is held against, so that the cost stays linear.
const MAX_COMPARED: usize = 100;

/// Each is a key's path, the warning and the likely fix.
pub(crate) fn warnings(config: &Config) -> Vec<String> {
    let (routes, mut warnings) = (Routes::of(config), Vec::new());
    for guarded in config.routes.iter().filter(|route| route.checks_clients()) {
        if let Some((open, pool, way)) = routes.way_around(guarded) {
            warnings.push(format!(
                "{}: its guard can be walked around, since {} leads to the same path of pool `{pool}` {way}; \
                 guard that route too, or give it a pool of its own",
                guarded.position(),
                open.position()
            ));
        }
    }
    warnings.extend(without_client_certificates(config));
    warnings
}

/// The routes of a file, indexed for this search.
struct Routes<'a> {
    /// Those that check no client, by a pool and by the prefix of that pool's paths that they reach.
    open: HashMap<(&'a str, &'a str), Vec<&'a RouteConfig>>,
    /// The host and the prefix of every route.
    places: HashSet<(&'a HostPattern, &'a str)>,
}

impl<'a> Routes<'a> {
    fn of(config: &'a Config) -> Self {
        let mut open = HashMap::<_, Vec<_>>::new();
        for route in config.routes.iter().filter(|route| !route.checks_clients()) {
            let Some(prefix) = backend_prefix(route) else { continue };
            for pool in route.action.serving_pools() {
                let same = open.entry((pool, prefix)).or_default();
                same.extend((same.len() < MAX_COMPARED).then_some(route));
            }
        }
        Self {
            open,
            places: config.routes.iter().map(|route| (&route.host, trimmed(route))).collect(),
        }
    }

    /// An open route that reaches the path of `guarded`, with the pool and the way in words.
    fn way_around(
        &self,
        guarded: &'a RouteConfig,
    ) -> Option<(&'a RouteConfig, &'a str, &'static str)> {
        let path = backend_prefix(guarded)?;
        let mut starts =
            (0..=path.len()).filter(|&end| matches!(path.as_bytes().get(end), None | Some(b'/')));
        starts.find_map(|end| {
            guarded.action.serving_pools().find_map(|pool| {
                let mut candidates = self.open.get(&(pool, &path[..end]))?.iter();
                candidates
                    .find_map(|&open| Some((open, pool, self.way(open, guarded, &path[end..])?)))
            })
        })
    }

    /// `rest` is what the guarded path adds to the prefix that `open` reaches.
    fn way(&self, open: &RouteConfig, guarded: &RouteConfig, rest: &str) -> Option<&'static str> {
        let path = format!("{}{rest}", trimmed(open));
        let is_same_path = path == trimmed(guarded);
        let is_taken = |host| !rest.is_empty() && self.places.contains(&(host, &*path));
        let has_other_listener = guarded.listeners.as_ref().is_some_and(|own| {
            open.listeners
                .as_ref()
                .is_none_or(|others| others.iter().any(|name| !own.contains(name)))
        });
        if open.exact.is_some() && !rest.is_empty() || !open.conditions.is_empty() {
            None
        } else if is_same_path && has_other_listener {
            Some("on another listener")
        } else if is_taken(&open.host) || is_taken(&HostPattern::Any) {
            None
        } else if !is_same_path {
            (!rest.is_empty()).then_some("under another prefix")
        } else {
            let is_held = covers(&guarded.host, &open.host)
                && (!rest.is_empty() || guarded.host == open.host);
            (!is_held).then_some("by another host")
        }
    }
}

/// What the paths that the route sends to its pool start with, if that is known.
fn backend_prefix(route: &RouteConfig) -> Option<&str> {
    match (&route.rewrite, route.path_match()) {
        (_, PathMatch::Regex) => None,
        (Some(path), _) => Some(path.0.as_literal()?.trim_end_matches('/')),
        _ if route.strip_prefix => Some(""),
        _ => Some(trimmed(route)),
    }
}

fn trimmed(route: &RouteConfig) -> &str {
    route.prefix().trim_end_matches('/')
}

/// Whether every name of `narrow` is one of `wide`.
fn covers(wide: &HostPattern, narrow: &HostPattern) -> bool {
    match (wide, narrow) {
        (HostPattern::Any | HostPattern::BeforeAll, _) => true,
        (HostPattern::Under(domain), HostPattern::Exact(name) | HostPattern::Under(name)) => {
            wide == narrow || name.strip_suffix(domain).is_some_and(|start| start.ends_with('.'))
        }
        _ => wide == narrow,
    }
}

/// One warning for each listener that requires client certificates, if a route of its own is served
/// without them elsewhere.
fn without_client_certificates(config: &Config) -> Vec<String> {
    let requires = |listener: &ListenerConfig| {
        let tls = listener.tls.as_ref();
        tls.is_some_and(|tls| {
            tls.client_roots.is_some() && tls.client_auth != Some(ClientAuth::Optional)
        })
    };
    let listeners = || config.listeners.iter().enumerate();
    let redirects = config.routes.iter().filter(|route| route.https_redirect.is_some());
    let redirects: Vec<_> = redirects.take(MAX_COMPARED).collect();
    let is_open_on = |route: &RouteConfig, listener: &ListenerConfig| {
        let is_redirected = route.https_redirect.is_some()
            || route.needs_https()
                && redirects.iter().any(|own| is_on(own, listener) && redirects_all_of(own, route));
        is_on(route, listener) && !requires(listener) && (listener.tls.is_some() || !is_redirected)
    };
    let is_unguarded = |route: &&RouteConfig| {
        route.has_destination() && !route.checks_clients() && !tests_subject(route)
    };
    let strict = listeners().filter(|(_, listener)| requires(listener));
    let warnings = strict.filter_map(|(index, listener)| {
        let (route, other) = config.routes.iter().filter(|route| is_on(route, listener)).filter(is_unguarded).find_map(|route| {
            Some((route, listeners().find(|(_, other)| is_open_on(route, other))?.0))
        })?;
        Some(format!(
            "listeners[{index}].tls.client_ca: can be walked around, since listeners[{other}] serves {} without a \
             certificate; name the listeners, and give the route `listeners`",
            route.position()
        ))
    });
    warnings.collect()
}

fn is_on(route: &RouteConfig, listener: &ListenerConfig) -> bool {
    let is_named = |names: &Vec<_>| listener.name.as_ref().is_some_and(|name| names.contains(name));
    route.listeners.as_ref().is_none_or(is_named)
}

fn redirects_all_of(redirect: &RouteConfig, route: &RouteConfig) -> bool {
    let is_under = |rest: &str| rest.is_empty() || rest.starts_with('/');
    matches!(redirect.path_match(), PathMatch::Segments(prefix) if route.prefix().strip_prefix(prefix).is_some_and(is_under))
        && covers(&redirect.host, &route.host)
        && (redirect.methods.is_none() && redirect.conditions.is_empty())
}

fn tests_subject(route: &RouteConfig) -> bool {
    route.conditions.iter().any(|(subject, _)| {
        matches!(subject, Subject::Template(template) if template.variables().any(|v| *v == Variable::ClientSubject))
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_way_around_a_guard_is_named() {
        for (guarded, open, expected) in [
            ("host: a, path: /admin", "{pool: p}", Some("by another host")),
            ("host: a, path: /admin", "{host: b, pool: p}", Some("by another host")),
            ("path: /admin", "{host: a, path: /admin, pool: p}", Some("by another host")),
            ("path: /admin, listeners: [one]", "{pool: p}", Some("on another listener")),
            (
                "path: /admin",
                "{path: /v1, strip_prefix: true, pool: p}",
                Some("under another prefix"),
            ),
            ("path: /admin", "{pool: p}, {host: a, pool: p}", None),
            ("host: '*.test', path: /admin", "{host: a.test, pool: p}", None),
            ("host: a, path: /admin", "{pool: q}, {path: /public, pool: p}", None),
            ("host: a, path: /admin", "{pool: p}, {path: /admin, respond: {status: 404}}", None),
            ("host: a", "{split: {p: 0, q: 1}}", None),
            ("path: /", "{path: /api, strip_prefix: true, pool: p}", None),
        ] {
            let file = format!(
                "listeners: [{{name: one, address: '127.0.0.1:0'}}, {{address: '127.0.0.2:0'}}]
routes: [{{{guarded}, allow: [10.0.0.0/8], pool: p}}, {open}]
pools: {{p: &p {{backends: ['a:1']}}, q: *p}}"
            );
            let found = warnings(&Config::parse(file.as_bytes(), Path::new("")).unwrap());
            assert_eq!(found.len(), usize::from(expected.is_some()), "{file}\n{found:?}");
            assert!(expected.is_none_or(|way| found[0].contains(way)), "{found:?}");
        }
    }
}
