//! Directives that keep requests from a backend. The gateway has none of them.

use crate::directive::{Directive, Loss};
use crate::scope::Scope;

/// Each is inherited by itself, and turned off by `off`.
const GUARDS: [&str; 21] = [
    "SecRulesEnabled",
    "access_by_lua",
    "access_by_lua_block",
    "access_by_lua_file",
    "app_protect_enable",
    "auth_basic",
    "auth_digest",
    "auth_gss",
    "auth_jwt",
    "auth_jwt_enabled",
    "auth_ldap",
    "auth_oidc",
    "auth_pam",
    "auth_request",
    "auth_require",
    "internal",
    "js_access",
    "modsecurity",
    "shib_request",
    "ssl_reject_handshake",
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

/// Whether losing it, wherever it stands, is losing an access rule.
pub fn is_rule(directive: &Directive) -> bool {
    match (&*directive.name, directive.first()) {
        ("allow", "all") | (_, "off") => false,
        ("allow" | "deny" | "limit_except" | "limit_conn" | "limit_req", _) => true,
        ("return", status) => matches!(status, "401" | "403"),
        // These only serve another directive, which is reported if it is on.
        ("auth_basic_user_file" | "auth_request_set" | "auth_delay", _) => false,
        (name, _) => GUARDS.contains(&name) || FILTERS.iter().any(|part| name.contains(part)),
    }
}

/// The inherited rules that decide who may use a location: the first of each kind.
pub fn guards<'a>(scope: &Scope<'a>) -> Vec<&'a Directive> {
    let flags = GUARDS.iter().filter_map(|name| scope.peek(name).first());
    let denial = scope.peek_hidden_by("deny", "allow").first();
    denial.into_iter().chain(flags.filter(|flag| flag.first() != "off")).copied().collect()
}

/// Whether anything in `block`, at any depth, may refuse a request.
pub fn may_refuse(block: &Directive) -> bool {
    block.children().iter().any(|child| {
        is_rule(child) || child.name == "return" && is_refusal(child) || may_refuse(child)
    })
}

/// Reports an `if`, `rewrite` or `limit_except` that does not carry over, and says whether the routes
/// under it must be closed. Other directives pass.
pub fn judge(directive: &Directive) -> bool {
    let diverted = "has no equivalent: the requests that it diverts reach the backend as they came";
    let must_close = match &*directive.name {
        "limit_except" => true,
        "if" => directive.child("return").is_some_and(is_refusal),
        // The backend would be asked for paths that nginx never sent it.
        "rewrite" => directive.args.last().is_some_and(|flag| flag == "break"),
        _ => return false,
    };
    if must_close {
        close(directive);
    } else if directive.name == "rewrite" {
        let is_redirect =
            directive.args.iter().skip(1).any(|w| w == "redirect" || w.contains("://"));
        let restricts = is_redirect && may_divert(directive);
        directive.remark(if restricts { Loss::Access } else { Loss::Dropped }, diverted);
    } else if may_restrict(directive) {
        directive.remark(Loss::Access, diverted);
    }
    must_close
}

/// Whether an `if` could be what sends strangers to a login page. One that tidies host names, or
/// answers a CORS preflight, is not.
fn may_restrict(condition: &Directive) -> bool {
    let mut words = condition.args.iter().map(|word| word.trim_start_matches('('));
    let subject = words.find(|word| !word.is_empty()).unwrap_or_default();
    condition.children().iter().any(|step| match (&*step.name, subject) {
        ("return", "$request_method") if step.first().starts_with('2') => false,
        ("return" | "rewrite", "$host" | "$scheme") => {
            let keeps_path = step.args.last().is_some_and(|url| url.ends_with("$request_uri"));
            may_divert(step) && !keeps_path
        }
        (name, _) => matches!(name, "return" | "rewrite" | "proxy_pass" | "grpc_pass"),
    })
}

/// Whether it sends requests elsewhere, other than because a page has moved for good.
pub fn may_divert(step: &Directive) -> bool {
    match &*step.name {
        "return" => !matches!(step.first(), "301" | "308"),
        "rewrite" => step.args.last().is_some_and(|flag| flag != "permanent"),
        _ => false,
    }
}

pub fn close(guard: &Directive) {
    guard.remark(Loss::Access, "has no equivalent, so the routes under it are closed");
}

/// Of a `return`.
pub fn is_refusal(directive: &Directive) -> bool {
    directive.first().parse().is_ok_and(|status: u16| status >= 400)
}
