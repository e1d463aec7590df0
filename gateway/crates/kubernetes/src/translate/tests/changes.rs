//! What the translator keeps between changes must save work, and must never show in a result.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::*;

fn route_to(name: &str, service: &str) -> String {
    route(&format!("rules: [{{backendRefs: [{{name: {service}, port: 80}}]}}]"))
        .replace("main", name)
}

#[test]
fn a_change_keeps_every_piece_that_it_does_not_touch() {
    let mut site = Site::with(&(route_to("one", "web") + &route_to("two", "api")));
    let before = site.config().clone();
    for unrelated in [
        "Namespace new: {a: b}",
        "Secret shop/new: valid",
        "Service shop/new: {}",
        &route_to("one", "web"),
    ] {
        assert!(!site.apply(unrelated), "{unrelated}");
    }
    assert!(
        site.apply("BalancingPolicy shop/own: {targetRefs: [{name: api}], algorithm: adaptive}")
    );
    assert!(site.apply(&route_to("three", "web")));
    let after = site.config();
    assert!((0..2).all(|index| Arc::ptr_eq(&before.routes[index], &after.routes[index])));
    let is_kept = |pool| Arc::ptr_eq(&before.pools[pool], &after.pools[pool]);
    assert!(is_kept("web.shop:80") && !is_kept("api.shop:80"));
}

#[test]
fn any_history_gives_what_a_new_replica_gives() {
    let gateway = SITE.lines().nth(1).unwrap();
    let https = "{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: site}]}, allowedRoutes: {namespaces: {from: Selector, selector: {matchLabels: {team: shop}}}}}";
    let mut changes = vec![
        gateway.to_owned(),
        gateway.replace("[{name: http,", &format!("[{https}, {{name: http, hostname: a.test,")),
        "Namespace shop: {team: shop}".into(),
        "Namespace shop: {team: other}".into(),
        "Secret infra/site: valid".into(),
        "ConfigMap shop/ca: valid".into(),
        "Service shop/web: {ports: [{name: http, port: 80}]}".into(),
        "Service shop/web: {ports: [{name: renamed, port: 80, appProtocol: h2c}]}".into(),
        "BalancingPolicy shop/own: {targetRefs: [{name: web, sectionName: http}], algorithm: adaptive}".into(),
        "BackendTLSPolicy shop/tls: {targetRefs: [{name: web}], validation: {hostname: a.test, caCertificateRefs: [{name: ca}]}}".into(),
        route_to("one", "web"),
        route_to("one", "api"),
        route_to("two", "web"),
        route_to("two", "web").replace("HTTPRoute", "GRPCRoute"),
    ];
    let deletions = changes.iter().filter(|own| !own.starts_with("Namespace"));
    let deletions = deletions.map(|own| format!("{}: null", own.split_once(':').unwrap().0));
    changes.extend(std::collections::BTreeSet::from_iter(deletions));

    let (mut site, mut random) = (Site::with(""), StdRng::seed_from_u64(1));
    let mut hashes = std::collections::HashSet::new();
    for step in 0..600 {
        let change = changes.choose(&mut random).unwrap();
        site.apply(change);
        let fresh = translator().translate(&site.cluster, &Unbound::new());
        let hash = fresh.config.unwrap().unwrap().effective.hash();
        assert_eq!(site.config().effective.hash(), hash, "step {step}: {change}");
        assert_eq!(site.statuses, fresh.statuses, "step {step}: {change}");
        hashes.insert(hash);
    }
    assert!(hashes.len() > 30, "the changes reached only {} configurations", hashes.len());
}
