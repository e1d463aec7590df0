//! Attachment, precedence and filters.

use super::*;

const TO_WEB: &str = "backendRefs: [{name: web, port: 80}]";
const MAIN: &str = "HTTPRoute shop/main";

#[test]
fn a_route_attaches_only_where_its_parent_allows_it() {
    let selector = "{from: Selector, selector: {matchLabels: {team: shop}}}";
    for (listener, parent, hostnames, fault) in [
        ("allowedRoutes: {namespaces: {from: All}}", "", "[]", ""),
        ("", "", "[]", "Accepted=NotAllowedByListeners"),
        (&*format!("allowedRoutes: {{namespaces: {selector}}}"), "", "[]", ""),
        (
            &*format!("allowedRoutes: {{namespaces: {}}}", selector.replace("shop", "x")),
            "",
            "[]",
            "Accepted=NotAllowedByListeners",
        ),
        (
            "allowedRoutes: {namespaces: {from: All}, kinds: [{kind: GRPCRoute}]}",
            "",
            "[]",
            "Accepted=NotAllowedByListeners",
        ),
        (
            "allowedRoutes: {namespaces: {from: All}}",
            "sectionName: other",
            "[]",
            "Accepted=NoMatchingParent",
        ),
        (
            "allowedRoutes: {namespaces: {from: All}}",
            "sectionName: http, port: 81",
            "[]",
            "Accepted=NoMatchingParent",
        ),
        (
            "allowedRoutes: {namespaces: {from: All}}, hostname: a.test",
            "",
            "[b.test]",
            "Accepted=NoMatchingListenerHostname",
        ),
        (
            "allowedRoutes: {namespaces: {from: All}}, hostname: a.test",
            "port: 80",
            "[b.test, '*.test']",
            "",
        ),
    ] {
        let site = Site::with(&format!(
            "Namespace shop: {{team: shop}}\n\
             Gateway infra/edge: {{listeners: [{{name: http, port: 80, protocol: HTTP, {listener}}}]}}\n\
             {MAIN}: {{parentRefs: [{{namespace: infra, name: edge, {parent}}}], hostnames: {hostnames}, rules: [{{{TO_WEB}}}]}}"
        ));
        assert_eq!(site.faults(MAIN).join(" "), fault, "{listener} {parent}");
        assert_eq!(site.routes().len(), usize::from(fault.is_empty()), "{listener} {parent}");
        assert_eq!(site.config().pools.len(), site.routes().len());
    }
}

#[test]
fn a_route_of_another_gateway_gets_no_status_from_this_one() {
    let site =
        Site::with(&format!("{MAIN}: {{parentRefs: [{{name: edge}}], rules: [{{{TO_WEB}}}]}}"));
    assert!(site.status(MAIN).is_none() && site.routes().is_empty());
}

#[test]
fn matches_are_tried_in_the_order_that_the_api_fixes() {
    let site = Site::with(&route(&format!(
        "rules: [{{{TO_WEB}, matches: [
            {{}},
            {{path: {{value: /a}}, queryParams: [{{name: q, value: '1'}}, {{name: r, value: '1'}}]}},
            {{path: {{value: /a/}}, headers: [{{name: h, value: '1'}}, {{name: H, value: '2'}}]}},
            {{path: {{value: /a}}, method: GET}},
            {{path: {{value: /a/b*}}}},
            {{path: {{type: RegularExpression, value: '/a/.+'}}}},
            {{path: {{type: Exact, value: /a}}}}]}}]"
    )));
    let matched =
        Vec::from_iter(site.routes().iter().map(|own| own.replace(" -> web.shop:80", "")));
    let expected = [
        "*/a exactly",
        "* ~ ^(?:/a/.+)$",
        "*/a/b%2A",
        "*/a for GET",
        "*/a by header h",
        "*/a by query q, query r",
        "*/",
    ];
    assert_eq!(matched, expected);
}

#[test]
fn of_equal_matches_the_older_route_comes_first() {
    let route_to = |name, service| {
        route("rules: [{backendRefs: [{name: NAME, port: 80}]}]")
            .replace("main", name)
            .replace("NAME", service)
    };
    let site = Site::with(&(route_to("z-older", "web") + &route_to("a-younger", "api")));
    assert_eq!(site.routes(), ["*/ -> web.shop:80", "*/ -> api.shop:80"]);
}

#[test]
fn a_grpc_route_takes_only_calls_and_comes_before_http_routes() {
    let site = Site::with(&format!(
        "{}GRPCRoute shop/calls: {{parentRefs: [{{namespace: infra, name: edge}}], rules: [
            {{{TO_WEB}, matches: [{{method: {{method: Get}}}}, {{method: {{service: shop.Cart}}}}]}},
            {{backendRefs: [{{name: api, port: 90}}], matches: [{{method: {{service: shop.Cart, method: Add}}}}]}}]}}",
        route(&format!("rules: [{{{TO_WEB}, matches: [{{path: {{type: Exact, value: /shop.Cart/Add}}}}]}}]"))
    ));
    let expected = [
        "*/shop.Cart/Add exactly by {header:content-type} -> api.shop:90",
        "*/shop.Cart by {header:content-type} -> web.shop:80:grpc",
        "* ~ ^/[^/]+/Get$ by {header:content-type} -> web.shop:80:grpc",
        "*/shop.Cart/Add exactly -> web.shop:80",
    ];
    assert_eq!(site.routes(), expected);
}

#[test]
fn a_redirect_has_the_port_that_follows_from_its_scheme_or_its_listener() {
    for (port, filter, location) in [
        (80, "hostname: b.test", "{scheme}://b.test{target}"),
        (8080, "", "http://{host}:8080{target}"),
        (8080, "scheme: https", "https://{host}{target}"),
        (8080, "port: 80", "http://{host}{target}"),
        (80, "scheme: https, port: 80", "https://{host}:80{target}"),
    ] {
        let gateway = SITE.lines().nth(1).unwrap().replace("80", &port.to_string());
        let rules = route(&format!("rules: [{{filters: [{{requestRedirect: {{{filter}}}}}]}}]"));
        let routes = Site::with(&format!("{gateway}\n{rules}")).routes();
        assert!(routes[0].ends_with(&format!("redirect to {location}")), "{filter}: {routes:?}");
    }
}

#[test]
fn a_path_of_the_api_stays_text() {
    let rewrite = "{urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: 'a/{host}?b'}}}";
    let site = Site::with(&route(&format!("rules: [{{{TO_WEB}, filters: [{rewrite}]}}]")));
    let path = site.config().routes[0].rewrite.as_ref().unwrap();
    assert_eq!(path.0.as_literal(), Some("/a/%7Bhost%7D%3Fb"));
}

#[test]
fn a_rule_that_cannot_be_served_answers_500_and_its_siblings_serve() {
    for (keys, is_unresolved) in [
        (
            "filters: [{type: ExtensionRef, extensionRef: {group: a.test, kind: Login, name: x}}]",
            true,
        ),
        ("filters: [{type: ExternalAuth}]", false),
        ("filters: [{requestHeaderModifier: {set: [{name: Content-Length, value: '1'}]}}]", false),
        ("timeouts: {request: 99999h}", false),
        ("retry: {attempts: 2}", false),
    ] {
        let bad = format!("{{matches: [{{path: {{value: /admin}}}}], {TO_WEB}, {keys}}}");
        let site = Site::with(&route(&format!("rules: [{bad}, {{{TO_WEB}}}]")));
        assert_eq!(site.routes(), ["*/admin -> unresolved", "*/ -> web.shop:80"], "{keys}");
        let mut faults = vec!["PartiallyInvalid=UnsupportedValue"];
        faults.splice(..0, is_unresolved.then_some("ResolvedRefs=InvalidKind"));
        assert_eq!(site.faults(MAIN), faults, "{keys}");
    }
}

#[test]
fn a_route_with_no_valid_rule_is_refused_and_others_serve() {
    let broken = "rules: [{matches: [{path: {type: RegularExpression, value: '('}}]}]";
    let other = route(&format!("rules: [{{{TO_WEB}}}]")).replace("main", "other");
    let site = Site::with(&(route(broken) + &other));
    assert_eq!(site.faults(MAIN), ["Accepted=UnsupportedValue"]);
    assert_eq!(site.routes(), ["*/ -> web.shop:80"]);
}

#[test]
fn a_route_has_a_limit_on_regexes() {
    for (count, routes, faults) in [(64, 64, ""), (65, 0, "Accepted=UnsupportedValue")] {
        let matches = "{path: {type: RegularExpression, value: /a+}},".repeat(count);
        let site = Site::with(&route(&format!("rules: [{{{TO_WEB}, matches: [{matches}]}}]")));
        assert_eq!((site.routes().len(), &*site.faults(MAIN).join(" ")), (routes, faults));
    }
}

#[test]
fn the_shorter_timeout_bounds_a_request_and_zero_is_no_limit() {
    for (timeouts, expected) in [
        ("request: 2m", "total 2m"),
        ("request: 10s, backendRequest: 1s500ms", "total 1s 500ms"),
        ("request: 0s, backendRequest: 3s", "total 3s"),
        ("request: 0s", "total 30days"),
    ] {
        let site = Site::with(&route(&format!("rules: [{{{TO_WEB}, timeouts: {{{timeouts}}}}}]")));
        let shown = site.config().routes[0].timeouts.as_ref().unwrap().to_string();
        assert!(shown.contains(&format!("{expected};")), "{timeouts}: {shown}");
    }
}

#[test]
fn the_longest_names_are_shortened_and_stay_apart() {
    let named = |last| {
        route(&format!("rules: [{{{TO_WEB}}}]"))
            .replace("main", &format!("{}{last}", "x".repeat(250)))
    };
    let site = Site::with(&(named('a') + &named('b')));
    let names = Vec::from_iter(site.config().routes.iter().map(|own| own.name.clone().unwrap().0));
    assert!(names[0] != names[1] && names[0].len() == 128, "{names:?}");
}
