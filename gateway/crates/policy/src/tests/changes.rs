//! What a router takes over from the previous one, when their configurations share parts.

use std::collections::BTreeMap;

use evenkeel_config::{BaseConfig, CheckedRoute, HeldFiles};
use proptest::prelude::*;
use proptest::sample::subsequence;
use serde_json::{Value, json};

use super::*;
use crate::routing::route::Route;
use crate::routing::route_match::RouteMatch;

/// A router for `routes`, in which the pool `p` has the backend `p:1`, and `q` has `backend_of_q`.
fn policy_after(
    previous: Option<&Policy>,
    base: &BaseConfig,
    routes: &[CheckedRoute],
    backend_of_q: &str,
    pool_refs: &HashMap<&str, Arc<PoolRef>>,
) -> Policy {
    let pools = [("p", "p:1"), ("q", backend_of_q)].map(|(name, backend)| {
        (name.into(), base.pool(name, &json!({"backends": [backend]}), &HeldFiles::new()).unwrap())
    });
    let config = base.assemble(Vec::new(), routes.into(), BTreeMap::from(pools)).unwrap();
    let router = Router::new(config.into(), pool_refs, previous.map(|previous| &previous.router));
    Policy { router, ..policy_of("{pool: p}") }
}

fn routed(policy: &Policy, target: &str) -> RoutingDecision {
    with_request(&format!("GET {target} 1.1|Host: a"), |head| policy.route(head, &peer()))
}

fn route_of(policy: &Policy, target: &str) -> RouteMatch {
    routed(policy, target).routed.route.unwrap()
}

fn checked(base: &BaseConfig, routes: &[Value]) -> Vec<CheckedRoute> {
    routes.iter().map(|route| base.route(route).unwrap()).collect()
}

#[tokio::test]
async fn a_route_is_built_again_only_if_it_or_its_pool_or_the_base_has_changed() {
    let base = BaseConfig::load(None, None).unwrap();
    let routes = ["p", "q"].map(|pool| json!({"path": format!("/{pool}"), "pool": pool}));
    let mut routes = checked(&base, &routes);
    let new_ref = || Arc::new(PoolRef::new(Pool::start("any", Arc::default()).0));
    let mut pool_refs = HashMap::from([("p", new_ref()), ("q", new_ref())]);
    let first = policy_after(None, &base, &routes, "q:1", &pool_refs);

    routes.insert(0, base.route(&json!({"path": "/p/new", "pool": "p"})).unwrap());
    pool_refs.insert("q", new_ref());
    let second = policy_after(Some(&first), &base, &routes, "q:1", &pool_refs);
    assert!(std::ptr::eq(&*route_of(&first, "/p"), &*route_of(&second, "/p")));
    assert!(Arc::ptr_eq(&route_of(&second, "/q").pools[0], &pool_refs["q"]));
    assert_eq!(route_of(&second, "/p/new").prefix, "/p/new");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "error_pages: {502: {body: sorry}}").unwrap();
    let with_pages = BaseConfig::load(Some(file.path()), None).unwrap();
    let third = policy_after(Some(&second), &with_pages, &routes, "q:1", &pool_refs);
    assert_eq!(route_of(&third, "/p").config.error_pages.len(), 1);
}

#[test]
fn a_kept_route_hands_its_turns_and_counts_to_the_route_that_replaces_it() {
    let base = BaseConfig::load(None, None).unwrap();
    let route = [json!({"split": {"p": 1, "q": 1}, "rate_limit": {"per_second": 1}})];
    let after = |previous, routes| policy_after(previous, &base, routes, "q:1", &HashMap::new());
    let (kept, replacement) = (checked(&base, &route), checked(&base, &route));
    let first = after(None, &kept);
    let second = after(Some(&first), &kept);
    let [old, new] = [&first, &after(Some(&second), &replacement)].map(|own| route_of(own, "/"));
    assert!(!std::ptr::eq(&*old, &*new));
    assert!(old.limits[0].counts.is_same_as(&new.limits[0].counts));
    assert!(Arc::ptr_eq(old.state.turns.as_ref().unwrap(), new.state.turns.as_ref().unwrap()));
}

/// Routes that bear on each other, by their order, their guards, their destinations or their identity headers.
fn related_routes() -> Vec<Value> {
    let (guard, subject) = (["192.0.2.0/24"], json!({"template": "{client_subject}"}));
    let mut routes = vec![
        json!({"pool": "p"}),
        json!({"path": "/admin", "pool": "p", "allow": guard}),
        json!({"path": "/Admin", "pool": "q"}),
        json!({"path": "/admin/open", "pool": "p"}),
        json!({"path": "/admin", "methods": ["GET"], "pool": "q"}),
        json!({"path": "/admin", "methods": ["GET", "PUT"], "pool": "p", "deny": guard}),
        json!({"host": "a", "path": "/b", "pool": "q", "priority": 1}),
        json!({"path": "/c", "pool": "q", "request_headers": {"set": {"X-User": subject}}}),
        json!({"path": "/vault", "pool": "p", "internal": true}),
    ];
    routes.extend((0..6).map(|n| json!({"regex": format!("^/r{n}/"), "pool": "q"})));
    for (index, route) in routes.iter_mut().enumerate() {
        route["name"] = format!("r{index}").into();
    }
    routes
}

fn decisions(policy: &Policy) -> Vec<String> {
    let paths =
        "/ /admin /Admin /ADMIN/x /admin/open /admin/open/..;/x /b /c /vault /r0/ /r3/ /r5/";
    let decision = |target| {
        let RoutingDecision { routed, refusal, .. } = routed(policy, target);
        let describe = |route: &Route| {
            let Route { config, identity_headers, follows_redirects, destinations, .. } = route;
            format!("{:?} {identity_headers:?} {follows_redirects} {destinations:?}", config.name)
        };
        let guards: Vec<_> = routed.guards().map(|route| route.config.name.clone()).collect();
        format!("{target}: {refusal:?} {:?} {guards:?}", routed.route.as_deref().map(describe))
    };
    paths.split(' ').map(decision).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(60))]

    #[test]
    fn after_any_changes_requests_are_routed_as_by_a_new_router(
        steps in prop::collection::vec(
            (subsequence(Vec::from_iter(0..15_usize), 8..=15), any::<bool>(), any::<bool>()),
            8,
        ),
    ) {
        let base = BaseConfig::load(None, None).unwrap();
        let (all, mut previous) = (checked(&base, &related_routes()), None);
        for (chosen, is_reversed, is_q_like_p) in steps {
            let mut routes: Vec<_> = chosen.iter().map(|&index| all[index].clone()).collect();
            if is_reversed {
                routes.reverse();
            }
            let backend = if is_q_like_p { "p:1" } else { "q:1" };
            let [changed, new] = [previous.as_ref(), None]
                .map(|previous| policy_after(previous, &base, &routes, backend, &HashMap::new()));
            prop_assert_eq!(decisions(&changed), decisions(&new));
            previous = Some(changed);
        }
    }
}
