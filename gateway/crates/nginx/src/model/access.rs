//! Which directives keep requests from a backend, and which of those the gateway lacks.

use crate::parse::directive::Directive;
use crate::parse::scope::Scope;

/// Each is inherited by itself, and turned off by `off`.
const GUARDS: [&str; 17] = [
    "SecRulesEnabled",
    "access_by_lua",
    "access_by_lua_block",
    "access_by_lua_file",
    "app_protect_enable",
    "auth_digest",
    "auth_gss",
    "auth_jwt",
    "auth_jwt_enabled",
    "auth_ldap",
    "auth_oidc",
    "auth_pam",
    "auth_require",
    "js_access",
    "modsecurity",
    "shib_request",
    "ssl_verify_client",
];

/// Parts of the names of directives that may refuse some requests. Routes stay open without them.
const FILTERS: [&str; 9] = [
    "auth_",
    "rewrite_by_lua",
    "ssl_client_hello_by_lua",
    "secure_link",
    "valid_referers",
    "sysguard",
    "testcookie",
    "waf",
    "security",
];

/// Whether it is an access rule that has no equivalent, wherever it stands.
pub fn is_foreign_rule(directive: &Directive) -> bool {
    match &*directive.name {
        _ if directive.first() == "off" => false,
        "auth_basic"
        | "auth_basic_user_file"
        | "auth_request"
        | "auth_request_set"
        | "auth_delay" => false,
        name => GUARDS.contains(&name) || FILTERS.iter().any(|part| name.contains(part)),
    }
}

/// Those in force that decide who may use a location: the first of each kind.
pub fn foreign_guards<'a>(scope: &Scope<'a>) -> Vec<&'a Directive> {
    let flags = GUARDS.iter().filter_map(|name| scope.peek(name).first());
    flags.filter(|flag| flag.first() != "off").copied().collect()
}

pub fn is_guarded(scope: &Scope<'_>) -> bool {
    let is_on = |name| scope.peek(name).first().is_some_and(|guard| guard.first() != "off");
    !scope.peek_hidden_by("deny", "allow").is_empty()
        || ["auth_basic", "auth_request", "internal"].into_iter().any(is_on)
        || !foreign_guards(scope).is_empty()
}

/// Whether anything in `block`, at any depth, may refuse a request.
pub fn may_refuse(block: &Directive) -> bool {
    block.children().iter().any(|child| match &*child.name {
        "deny" | "internal" | "limit_conn" | "limit_req" | "ssl_reject_handshake" => true,
        "auth_basic" | "auth_request" => child.first() != "off",
        "return" => child.first().parse().is_ok_and(|status: u16| status >= 400),
        _ => is_foreign_rule(child) || may_refuse(child),
    })
}

/// Whether it sends requests elsewhere, other than because a page has moved for good. It may then be what
/// sends strangers to a login page.
pub fn may_divert(step: &Directive) -> bool {
    match &*step.name {
        "return" => !matches!(step.first(), "301" | "308"),
        "rewrite" => step.args.last().is_some_and(|flag| flag != "permanent"),
        _ => false,
    }
}

/// The rules in force, each told by where its directive is in memory.
pub fn rules(scope: &Scope<'_>) -> Vec<*const Directive> {
    let addresses = scope.peek_hidden_by("deny", "allow").iter();
    let logins = ["auth_basic", "auth_request"].into_iter().flat_map(|name| scope.peek(name));
    let all = addresses.chain(logins).copied().chain(foreign_guards(scope));
    all.filter(|rule| rule.first() != "off").map(std::ptr::from_ref).collect()
}

/// Whether a client that has passed `passed` passes `rules` too.
pub fn adds_no_rule(rules: &[*const Directive], passed: &[*const Directive]) -> bool {
    rules.is_empty() || rules == passed
}
