//! Ways around a guard that the gateway leaves open, since the file may mean them: another host, another
//! listener or a stripped or rewritten prefix that leads to the same backends or files.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::route::PathMatch;
use crate::{
    ClientAuth, Config, DestinationId, HostPattern, ListenerConfig, Part, RouteConfig, Subject,
    Variable,
};

/// How many open routes for one pool and path a guard is held against, so that the cost stays linear.
const MAX_COMPARED: usize = 100;

/// Each is a key's path, the warning and the likely fix.
pub(crate) fn warnings(config: &Config) -> Vec<String> {
    let (routes, mut warnings) = (Routes::of(config), Vec::new());
    for guarded in config.routes.iter().filter(|route| keeps_clients_out(route)) {
        if let Some((open, target, way)) = routes.way_around(guarded) {
            warnings.push(format!(
                "{}: its guard can be walked around, since {} leads to the same path of {target} {way}; \
                 give that route the same guard, or a pool or root of its own",
                guarded.position(),
                open.position()
            ));
        }
    }
    warnings.extend(without_client_certificates(config));
    warnings
}

/// Whether the route lets only some clients in or, if it is internal, none.
fn keeps_clients_out(route: &RouteConfig) -> bool {
    route.internal || route.checks_clients()
}

/// Where a route leads: to backends, or with `None` to the file system, and what its paths there start with.
type Reach = (Option<DestinationId>, String);

/// The routes of a file, indexed for this search.
struct Routes<'a> {
    config: &'a Config,
    /// Those that check no client come first.
    by_reach: HashMap<Reach, Vec<&'a RouteConfig>>,
    /// The host and the prefix of every route, but for open regexes.
    places: HashSet<(&'a HostPattern, &'a str)>,
}

impl<'a> Routes<'a> {
    fn of(config: &'a Config) -> Self {
        let mut by_reach = HashMap::<_, Vec<_>>::new();
        let (guarded, open): (Vec<_>, Vec<_>) =
            config.routes.iter().map(Arc::as_ref).partition(|route| keeps_clients_out(route));
        for route in open.into_iter().chain(guarded) {
            for (reach, _) in reaches(config, route) {
                let same = by_reach.entry(reach).or_default();
                same.extend((same.len() < MAX_COMPARED).then_some(route));
            }
        }
        let places =
            config.routes.iter().filter(|route| route.regex.is_none() || keeps_clients_out(route));
        Self {
            config,
            by_reach,
            places: places.map(|route| (&route.host, trimmed(route))).collect(),
        }
    }

    /// A route that reaches the path of `guarded` without its guard, with the pool or root and the way in words.
    fn way_around(&self, guarded: &RouteConfig) -> Option<(&'a RouteConfig, String, &'static str)> {
        // An unanchored regex names no path to look for.
        if guarded.regex.is_some() && trimmed(guarded).is_empty() {
            return None;
        }
        reaches(self.config, guarded).into_iter().find_map(|((destination, path), pool)| {
            let mut starts = (0..=path.len())
                .filter(|&end| matches!(path.as_bytes().get(end), None | Some(b'/')));
            let (open, way) = starts.find_map(|end| {
                let all = self.by_reach.get(&(destination, path[..end].to_owned()))?;
                let mut candidates = all.iter().filter(|open| guarded.checks_more_than(open));
                candidates.find_map(|&open| Some((open, self.way(open, guarded, &path[end..])?)))
            })?;
            Some((open, pool.map_or("its `files`".into(), |pool| format!("pool `{pool}`")), way))
        })
    }

    /// `rest` is what the guarded path adds to the prefix that `open` reaches.
    fn way(&self, open: &RouteConfig, guarded: &RouteConfig, rest: &str) -> Option<&'static str> {
        let path = format!("{}{rest}", trimmed(open));
        let is_same_path = path == trimmed(guarded);
        let is_taken = |path: &str| {
            let hosts = [&open.host, &HostPattern::Any];
            !rest.is_empty() && hosts.into_iter().any(|host| self.places.contains(&(host, path)))
        };
        let has_other_listener = guarded.listeners.as_ref().is_some_and(|own| {
            open.listeners
                .as_ref()
                .is_none_or(|others| others.iter().any(|name| !own.contains(name)))
        });
        let matches = |regex: &crate::Pattern| {
            ["", "/", "/a"].iter().any(|more| regex.0.is_match(format!("{path}{more}").as_bytes()))
        };
        // Two sites on one pool may each have a guard of their own.
        let is_peer = keeps_clients_out(open)
            && rest.is_empty()
            && (open.host == guarded.host || !covers(&open.host, &guarded.host));
        if (open.exact.is_some() && !rest.is_empty())
            || !open.conditions.is_empty()
            || !open.regex.as_ref().is_none_or(matches)
            || is_peer
        {
            None
        } else if is_same_path && has_other_listener {
            Some("on another listener")
        } else if joined(open, rest).is_some_and(|path| !is_taken(&path)) {
            Some("under another prefix")
        } else if is_taken(&path) {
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

/// All that a route is known to reach, each with the name of its pool.
fn reaches<'a>(config: &Config, route: &'a RouteConfig) -> Vec<(Reach, Option<&'a str>)> {
    let Some(prefix) = backend_prefix(route) else { return Vec::new() };
    let mut all = Vec::new();
    for pool in route.action.serving_pools() {
        let destinations = config.destinations_of(pool).iter();
        all.extend(destinations.map(|&own| ((Some(own), prefix.to_owned()), Some(pool))));
    }
    if let Some(files) = &route.files
        && (files.paths.is_empty() || files.paths.iter().any(|path| starts_with_path(&path.0.0)))
    {
        let root = files.real_root.to_string_lossy();
        all.push(((None, format!("{}{prefix}", root.trim_end_matches('/'))), None));
    }
    all
}

/// What the paths that the route sends on start with, if that is known.
fn backend_prefix(route: &RouteConfig) -> Option<&str> {
    let Some(rewrite) = &route.rewrite else {
        return Some(if route.strip_prefix { "" } else { trimmed(route) });
    };
    match &rewrite.0.0[..] {
        [Part::Literal(_)] if route.replaces_path && route.exact.is_none() => None,
        [Part::Literal(path)] if route.regex.is_none() => Some(path.trim_end_matches('/')),
        [Part::Literal(start), Part::Variable { variable: Variable::Group(_), .. }] => {
            Some(start.trim_end_matches('/'))
        }
        [Part::Variable { variable: Variable::Group(_), .. }] => Some(""),
        _ => None,
    }
}

fn starts_with_path(parts: &[Part]) -> bool {
    matches!(parts, [Part::Variable { variable: Variable::Path, .. }, ..])
}

/// The path with no slash before `rest`, such as `/apiadmin`, if `open` puts one there.
fn joined(open: &RouteConfig, rest: &str) -> Option<String> {
    let start =
        open.starts_with.as_ref().filter(|start| !start.ends_with('/') && open.regex.is_none())?;
    let rewrite = open.rewrite.as_ref().and_then(|path| path.0.as_literal());
    let adds_slash = open.strip_prefix || rewrite.is_some_and(|path| path.ends_with('/'));
    rest.strip_prefix('/').filter(|_| adds_slash).map(|rest| format!("{start}{rest}"))
}

fn trimmed(route: &RouteConfig) -> &str {
    route.path_start().trim_end_matches('/')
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
            tls.client_roots.is_some()
                && matches!(tls.client_auth, None | Some(ClientAuth::Required))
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
        let (route, other) = config.routes.iter().map(Arc::as_ref).filter(|route| is_on(route, listener)).filter(is_unguarded).find_map(|route| {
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
    listener.serves_http() && route.listeners.as_ref().is_none_or(is_named)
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
            (
                "path: /admin",
                "{regex: '^/v1/(.*)', rewrite: '/{1}', pool: p}",
                Some("under another prefix"),
            ),
            ("path: /admin", "{regex: '^/v1/([0-9]+)$', rewrite: '/{1}', pool: p}", None),
            (
                "regex: '^/admin'",
                "{path: /v1, strip_prefix: true, pool: p}",
                Some("under another prefix"),
            ),
            ("regex: '^/admin'", "{pool: p}", None),
            (
                "path: /api/admin, rewrite: /admin",
                "{starts_with: /api, strip_prefix: true, pool: p}",
                Some("under another prefix"),
            ),
            (
                "path: /api/admin, rewrite: /admin",
                "{path: /api, strip_prefix: true, pool: p}",
                None,
            ),
            (
                "host: a, path: /admin",
                "{auth: {pool: q, path: /}, pool: p}",
                Some("by another host"),
            ),
            ("host: a, path: /admin", "{allow: [10.0.0.0/8], pool: p}", None),
            ("host: a", "{host: b, allow: [192.0.2.0/24], pool: p}", None),
            ("host: a, path: /admin", "{pool: twin}", Some("by another host")),
            (
                "host: a, path: /private, files: {root: www}",
                "{files: {root: ./www}}",
                Some("by another host"),
            ),
            ("path: /private, files: {root: www}", "{host: a, files: {root: www}}", None),
            (
                "path: /secret, strip_prefix: true, files: {root: www/private}",
                "{files: {root: www}}",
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
pools: {{p: &p {{backends: ['a:1']}}, twin: *p, q: {{backends: ['b:1']}}}}"
            );
            let found = warnings(&Config::parse(file.as_bytes(), Path::new("")).unwrap());
            assert_eq!(found.len(), usize::from(expected.is_some()), "{file}\n{found:?}");
            assert!(expected.is_none_or(|way| found[0].contains(way)), "{found:?}");
        }
    }

    #[test]
    fn a_public_route_to_an_internal_routes_files_is_named() {
        let file = "listeners: [{address: '127.0.0.1:0'}]
routes: [{files: {root: www}}, {path: /dl, internal: true, strip_prefix: true, files: {root: www/vault}}]";
        let found = warnings(&Config::parse(file.as_bytes(), Path::new("")).unwrap());
        assert!(found.len() == 1 && found[0].contains("under another prefix"), "{found:?}");
    }
}
