//! Listeners, their certificates, ListenerSets, and the Gateway's own status.

use super::*;

const EDGE: &str = "Gateway infra/edge";
const ADDRESS: &str = "Service infra/edge: {clusterIPs: [10.0.0.1]}\n";
const HTTP: &str = "{name: http, port: 80, protocol: HTTP}";

fn https(reference: &str) -> String {
    format!("{{name: https, port: 443, protocol: HTTPS, tls: {{certificateRefs: [{reference}]}}}}")
}

fn ports(site: &Site) -> Vec<u16> {
    site.config().listeners.iter().map(|listener| listener.address.port()).collect()
}

#[test]
fn a_listener_needs_a_usable_secret_that_it_may_read() {
    let grant = |from: &str, to: &str| {
        format!(
            "ReferenceGrant shop/grant: {{from: [{{group: gateway.networking.k8s.io, {from}}}], to: [{{kind: Secret, {to}}}]}}"
        )
    };
    let foreign = "{namespace: shop, name: site}";
    for (reference, objects, reason) in [
        ("{name: site}", "Secret infra/site: valid".into(), ""),
        ("{name: site}", String::new(), "InvalidCertificateRef"),
        ("{name: site}", "Secret infra/site: {tls.crt: aGVsbG8=}".into(), "InvalidCertificateRef"),
        (
            "{name: site, kind: ConfigMap}",
            "Secret infra/site: valid".into(),
            "InvalidCertificateRef",
        ),
        (foreign, String::new(), "RefNotPermitted"),
        (foreign, grant("kind: Gateway, namespace: infra", ""), ""),
        (foreign, grant("kind: Gateway, namespace: infra", "name: site"), ""),
        (foreign, grant("kind: Gateway, namespace: infra", "name: other"), "RefNotPermitted"),
        (foreign, grant("kind: Gateway, namespace: other", ""), "RefNotPermitted"),
        (foreign, grant("kind: HTTPRoute, namespace: infra", ""), "RefNotPermitted"),
        (
            foreign,
            grant("kind: Gateway, namespace: infra", "").replace("shop/", "shop-2/"),
            "RefNotPermitted",
        ),
    ] {
        let site = Site::with(&format!(
            "{ADDRESS}Secret shop/site: valid\n{EDGE}: {{listeners: [{HTTP}, {}]}}\n{objects}",
            https(reference)
        ));
        if reason.is_empty() {
            assert_eq!((site.faults(EDGE), ports(&site)), (vec![], vec![80, 443]), "{objects}");
            continue;
        }
        let faults = [
            "Accepted=ListenersNotValid",
            "ResolvedRefs=ListenersNotResolved",
            "https:Programmed=Invalid",
            &format!("https:ResolvedRefs={reason}"),
        ];
        assert_eq!(site.faults(EDGE), faults, "{reference} {objects}");
        assert_eq!(ports(&site), [80]);
    }
}

#[test]
fn a_port_without_a_valid_client_ca_stays_closed() {
    for (ca, expected) in [
        ("ConfigMap infra/ca: valid", vec![80, 443]),
        ("ConfigMap infra/ca: {ca.crt: junk}", vec![80]),
        ("", vec![80]),
    ] {
        let site = Site::with(&format!(
            "Secret infra/site: valid\n{ca}\n{EDGE}: {{listeners: [{HTTP}, {}],
               tls: {{frontend: {{default: {{validation: {{caCertificateRefs: [{{name: ca}}]}}}}}}}}}}",
            https("{name: site}")
        ));
        assert_eq!(ports(&site), expected, "{ca}");
        let checks_clients = |listener: &evenkeel_config::ListenerConfig| {
            listener.tls.as_ref().is_some_and(|tls| tls.client_roots.is_some())
        };
        let is_refused = site.faults(EDGE).contains(&"https:Accepted=NoValidCACertificate".into());
        assert_eq!(site.config().listeners.iter().any(checks_clients), !is_refused, "{ca}");
    }
}

#[test]
fn a_request_never_falls_to_the_routes_of_a_wider_listener() {
    let listener = |name, hostname| {
        format!(
            "{{name: {name}, hostname: '{hostname}', port: 80, protocol: HTTP, allowedRoutes: {{namespaces: {{from: All}}}}}}"
        )
    };
    let site = Site::with(&format!(
        "{EDGE}: {{listeners: [{}, {}]}}\n\
         HTTPRoute shop/main: {{parentRefs: [{{namespace: infra, name: edge, sectionName: wide}}],
            hostnames: [pay.a.test, b.a.test, '*.test'], rules: [{{backendRefs: [{{name: web, port: 80}}]}}]}}",
        listener("wide", "*.a.test"),
        listener("narrow", "pay.a.test")
    ));
    let expected =
        ["b.a.test/ -> web.shop:80", "pay.a.test/ -> respond 404", "*.a.test/ -> web.shop:80"];
    assert_eq!(site.routes(), expected);
}

#[test]
fn two_protocols_on_one_port_of_a_gateway_both_lose() {
    let site = Site::with(&format!(
        "Secret infra/site: valid\n{EDGE}: {{listeners: [{HTTP}, {}, {{name: tcp, port: 90, protocol: TCP}}, {{name: spare, port: 90, protocol: HTTP}}]}}",
        https("{name: site}").replace("443", "80")
    ));
    assert_eq!(ports(&site), [90]);
    for fault in [
        "http:Conflicted=ProtocolConflict",
        "https:Conflicted=ProtocolConflict",
        "tcp:Accepted=UnsupportedProtocol",
    ] {
        assert!(site.faults(EDGE).contains(&fault.into()), "{:?}", site.faults(EDGE));
    }
}

#[test]
fn a_listener_set_needs_leave_and_gives_way_to_older_listeners() {
    let set = |name, port| {
        format!(
            "ListenerSet shop/{name}: {{parentRef: {{namespace: infra, name: edge}}, listeners: [{{name: own, port: {port}, protocol: HTTP}}]}}\n"
        )
    };
    let mut site =
        Site::with(&[set("z-older", 81), set("a-younger", 81), set("rival", 80)].concat());
    assert_eq!(
        site.faults("ListenerSet shop/z-older"),
        ["Accepted=NotAllowed", "Programmed=NotAllowed"]
    );
    assert_eq!(ports(&site), [80]);

    site.apply(&format!(
        "{ADDRESS}{EDGE}: {{listeners: [{HTTP}], allowedListeners: {{namespaces: {{from: All}}}}}}"
    ));
    assert_eq!(ports(&site), [80, 81]);
    assert!(site.faults(EDGE).is_empty() && site.faults("ListenerSet shop/z-older").is_empty());
    for loser in ["ListenerSet shop/a-younger", "ListenerSet shop/rival"] {
        assert!(site.faults(loser).contains(&"own:Conflicted=HostnameConflict".into()), "{loser}");
    }
}

#[test]
fn a_bad_listener_of_a_set_leaves_the_others_of_its_port_serving() {
    let both_in_one = base64::engine::general_purpose::STANDARD.encode(KEY_PAIR.concat());
    for (hostname, secret) in [
        ("t1.123", "valid".to_owned()),
        (&*format!("{}.test", "a".repeat(64)), "valid".to_owned()),
        ("shop.test", format!("{{tls.crt: '{both_in_one}'}}")),
    ] {
        let own = https("{name: site}");
        let site = Site::with(&format!(
            "{ADDRESS}Secret infra/site: valid\nSecret shop/site: {secret}\n\
             {EDGE}: {{listeners: [{own}], allowedListeners: {{namespaces: {{from: All}}}}}}\n\
             ListenerSet shop/set: {{parentRef: {{namespace: infra, name: edge}}, listeners: [{}]}}",
            own.replace("port:", &format!("hostname: {hostname}, port:"))
        ));
        assert_eq!(ports(&site), [443], "{hostname}");
        assert_eq!(
            site.faults("ListenerSet shop/set")[0],
            "Accepted=ListenersNotValid",
            "{hostname}"
        );
    }
}

#[test]
fn the_status_has_the_addresses_of_the_service() {
    let balanced = "{clusterIPs: [10.0.0.1], status: {loadBalancer: {ingress: [{ip: 192.0.2.1}, {hostname: lb.test}]}}}";
    for (service, requested, addresses, faults) in [
        ("null", "[]", "", "Programmed=AddressNotAssigned"),
        ("{clusterIPs: [10.0.0.1]}", "[]", "10.0.0.1", ""),
        (balanced, "[]", "192.0.2.1 lb.test", ""),
        (balanced, "[{value: 192.0.2.1}]", "192.0.2.1", ""),
        (balanced, "[{value: 192.0.2.2}]", "", "Programmed=AddressNotUsable"),
    ] {
        let site = Site::with(&format!(
            "Service infra/edge: {service}\n{EDGE}: {{listeners: [{HTTP}], addresses: {requested}}}"
        ));
        let Some(Status::Whole { other_fields, .. }) = site.status(EDGE) else { panic!() };
        let values = other_fields["addresses"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|own| own["value"].as_str());
        assert_eq!(Vec::from_iter(values).join(" "), addresses, "{service} {requested}");
        assert_eq!(site.faults(EDGE).join(" "), faults, "{service} {requested}");
        assert_eq!(ports(&site), [80]);
    }
}

#[test]
fn a_port_that_cannot_be_bound_is_reported_and_stays_to_be_tried_again() {
    let mut site = Site::with(ADDRESS);
    let has_changed = site.translate(&[("0.0.0.0:80".parse().unwrap(), "denied".into())].into());
    assert!(!has_changed && site.faults(EDGE).contains(&"http:Accepted=PortUnavailable".into()));
    site.translate(&Unbound::new());
    assert!(site.faults(EDGE).is_empty());
}

#[test]
fn a_gateway_of_another_controller_is_left_alone() {
    let mut site = Site::with(&format!("{EDGE}: {{gatewayClassName: edge, listeners: [{HTTP}]}}"));
    assert_eq!(ports(&site), [80]);
    site.apply("GatewayClass edge: {controllerName: example.com/other}");
    assert!(ports(&site).is_empty() && site.statuses.is_empty());
    site.apply("GatewayClass edge: {controllerName: evenkeel.dev/gateway-controller}");
    assert!(ports(&site) == [80] && site.faults("GatewayClass edge").is_empty());
}
