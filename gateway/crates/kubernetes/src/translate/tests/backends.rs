//! References to Services, and the policies on them.

use evenkeel_config::{Algorithm, PoolConfig, ServicePort, SourceConfig};
use kube::api::WatchEvent;

use super::*;
use crate::objects::policy::BalancingPolicy;
use crate::translate::policies::BALANCING_KEYS;

const MAIN: &str = "HTTPRoute shop/main";

fn with_backends(references: &str, objects: &str) -> Site {
    Site::with(&(route(&format!("rules: [{{backendRefs: [{references}]}}]")) + objects))
}

fn web(site: &Site) -> &PoolConfig {
    &site.config().pools["web.shop:80"]
}

#[test]
fn an_invalid_reference_keeps_its_share_and_leads_nowhere() {
    let objects = "
Service bank/vault: {ports: [{port: 80}]}
Service shop/alias: {type: ExternalName, ports: [{port: 80}]}
Service shop/other: {ports: [{port: 53, protocol: UDP}, {port: 443, appProtocol: https}]}";
    for (reference, reason) in [
        ("name: missing, port: 80", "BackendNotFound"),
        ("name: other, port: 53", "BackendNotFound"),
        ("name: other, port: 443", "UnsupportedProtocol"),
        ("name: alias, port: 80", "InvalidKind"),
        ("name: api, port: 80, group: a.test, kind: Bucket", "InvalidKind"),
        ("name: vault, namespace: bank, port: 80", "RefNotPermitted"),
        ("name: missing, namespace: bank, port: 80", "RefNotPermitted"),
    ] {
        let site =
            with_backends(&format!("{{name: web, port: 80, weight: 3}}, {{{reference}}}"), objects);
        assert_eq!(site.routes(), ["*/ -> split unresolved 1, web.shop:80 3"], "{reference}");
        assert_eq!(site.faults(MAIN), [format!("ResolvedRefs={reason}")], "{reference}");
        assert_eq!(site.config().routes[0].split_failover, Some(false));
    }
}

#[test]
fn a_grant_opens_a_service_for_as_long_as_it_exists() {
    let grant = "ReferenceGrant bank/grant: {from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: shop}], to: [{kind: Service}]}";
    let mirror =
        "filters: [{requestMirror: {backendRef: {name: vault, namespace: bank, port: 80}}}]";
    let rules = route(&format!(
        "rules: [{{backendRefs: [{{name: vault, namespace: bank, port: 80}}], {mirror}}}]"
    ));
    let mut site =
        Site::with(&format!("{rules}{grant}\nService bank/vault: {{ports: [{{port: 80}}]}}"));
    assert_eq!(site.routes(), ["*/ -> vault.bank:80"]);
    site.apply("ReferenceGrant bank/grant: null");
    assert_eq!(site.routes(), ["*/ -> unresolved"]);
    assert_eq!(Vec::from_iter(site.config().pools.keys()), ["unresolved"]);
}

#[test]
fn a_port_is_found_by_its_name_even_if_that_looks_like_a_number() {
    for name in ["http", "8080", "80-8080"] {
        let service = format!("Service shop/web: {{ports: [{{name: '{name}', port: 80}}]}}");
        let site = with_backends("{name: web, port: 80}", &service);
        let [SourceConfig::Kubernetes(source)] = &web(&site).discovery[..] else { panic!() };
        assert_eq!(source.port, Some(ServicePort::Named(name.into())));
    }
}

#[test]
fn weights_become_shares() {
    let edit = "filters: [{requestHeaderModifier: {set: [{name: a, value: b}]}}]";
    for (references, outcome) in [
        ("", "unresolved"),
        ("{name: web, port: 80, weight: 0}", "split unresolved 1, web.shop:80 0"),
        ("{name: web, port: 80}, {name: missing, port: 80, weight: 0}", "web.shop:80"),
        (
            "{name: web, port: 80}, {name: api, port: 80}, {name: web, port: 80}",
            "split api.shop:80 1, web.shop:80 2",
        ),
        (
            &format!("{{name: web, port: 80}}, {{name: web, port: 80, {edit}}}"),
            "split web.shop:80 1, web.shop:80:copy-1 1",
        ),
        (
            "{name: web, port: 80, weight: 1000000}, {name: web, port: 80, weight: 1000000}, {name: api, port: 80, weight: 10}",
            "split api.shop:80 5, web.shop:80 1000000",
        ),
    ] {
        let routes = with_backends(references, "").routes();
        assert!(routes[0].starts_with(&format!("*/ -> {outcome}")), "{references}: {routes:?}");
    }
}

#[test]
fn a_service_with_an_invalid_tls_policy_gets_no_plain_request() {
    for (validation, faults) in [
        ("caCertificateRefs: [{name: ca}]", ""),
        ("wellKnownCACertificates: System", ""),
        ("wellKnownCACertificates: a.test/own", "Accepted=Invalid"),
        (
            "caCertificateRefs: [{name: none}]",
            "Accepted=NoValidCACertificate ResolvedRefs=InvalidCACertificateRef",
        ),
        (
            "caCertificateRefs: [{name: ca, kind: Secret}]",
            "Accepted=NoValidCACertificate ResolvedRefs=InvalidKind",
        ),
        ("caCertificateRefs: [{name: ca}, {name: none}]", "ResolvedRefs=InvalidCACertificateRef"),
    ] {
        let policy = format!(
            "BackendTLSPolicy shop/tls: {{targetRefs: [{{name: web}}], validation: {{hostname: web.test, {validation}}}}}"
        );
        let site =
            with_backends("{name: web, port: 80}", &format!("ConfigMap shop/ca: valid\n{policy}"));
        assert_eq!(site.faults("BackendTLSPolicy shop/tls").join(" "), faults);
        match faults {
            "" => assert_eq!(
                web(&site).tls.as_ref().unwrap().sni.as_ref().unwrap().as_str(),
                "web.test"
            ),
            _ => assert_eq!(site.routes(), ["*/ -> unresolved"], "{validation}"),
        }
    }
}

#[test]
fn a_policy_for_a_port_comes_first_and_then_the_oldest() {
    let policy = |name, target, algorithm| {
        format!(
            "BalancingPolicy shop/{name}: {{targetRefs: [{{{target}}}], algorithm: {algorithm}}}\n"
        )
    };
    let policies = policy("z-older", "name: web", "adaptive")
        + &policy("younger", "name: web", "random")
        + &policy("unused", "name: api", "random");
    let mut site = with_backends("{name: web, port: 80}", &policies);
    assert_eq!(web(&site).algorithm, Algorithm::Adaptive);
    assert_eq!(site.faults("BalancingPolicy shop/younger"), ["Accepted=Conflicted"]);
    assert!(site.status("BalancingPolicy shop/unused").is_none());

    site.apply(
        &(policy("port", "name: web, sectionName: http", "least_conn")
            + &policy("typo", "name: web, sectionName: htp", "random")),
    );
    assert_eq!(web(&site).algorithm, Algorithm::LeastConn);
    assert!(site.faults("BalancingPolicy shop/z-older").is_empty());
    assert_eq!(site.faults("BalancingPolicy shop/typo"), ["Accepted=TargetNotFound"]);
}

#[test]
fn a_balancing_policy_cannot_reach_past_its_service() {
    for keys in [
        "algorithm: fastest",
        "backends: [127.0.0.1:9901]",
        "Discovery: [{type: file, path: /etc/hosts}]",
        "sticky: {secret_file: /etc/hostname}",
        "ralb: {prometheus: {url: 'http://127.0.0.1:9901', query: up}}",
        "ralb: {PROMETHEUS: {url: 'http://127.0.0.1:9901', query: up}}",
    ] {
        let policy = format!(
            "BalancingPolicy shop/own: {{targetRefs: [{{name: web}}], slow_start: 9s, {keys}}}"
        );
        let site = with_backends("{name: web, port: 80}", &policy);
        assert_eq!(site.faults("BalancingPolicy shop/own"), ["Accepted=Invalid"], "{keys}");
        assert!(web(&site).slow_start.is_zero() && site.faults(MAIN).is_empty(), "{keys}");
    }
}

#[test]
fn a_policy_that_is_nested_too_deeply_to_parse_fails_alone() {
    let deep = format!("{}1{}", r#"{"a":"#.repeat(200), "}".repeat(200));
    let event = format!(
        r#"{{"type": "ADDED", "object": {{"metadata": {{"namespace": "shop", "name": "own"}},
            "spec": {{"targetRefs": [{{"name": "web"}}], "hash": {deep}}}}}}}"#
    );
    let event: WatchEvent<Object<BalancingPolicy>> = serde_json::from_str(&event).unwrap();
    let WatchEvent::Added(policy) = event else { panic!() };
    let mut site = with_backends("{name: web, port: 80}", "");
    site.cluster.apply(Change::Applied(policy));
    site.translate(&Unbound::new());
    assert_eq!(site.faults("BalancingPolicy shop/own"), ["Accepted=Invalid"]);
}

#[test]
fn the_resource_definition_has_the_keys_that_a_policy_may_set() {
    let text = include_str!("../../../../../../conf/helm/evenkeel/crds/balancingpolicies.yaml");
    let definition: Value = serde_yaml::from_str(text).unwrap();
    let spec =
        &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    let mut keys = Vec::from_iter(spec["properties"].as_object().unwrap().keys());
    keys.retain(|key| *key != "targetRefs");
    keys.sort();
    assert_eq!(keys, BALANCING_KEYS);
}
