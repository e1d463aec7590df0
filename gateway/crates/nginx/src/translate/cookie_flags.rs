//! `proxy_cookie_flags`.

use anyhow::Result;

use crate::model::requests::Requests;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::translate::context::Context;
use crate::yaml::{Map, Yaml};

/// Each key of a rule, with nginx's words for it and their values. nginx prefers the earlier of two words.
const FLAGS: [(&str, &[(&str, &str)]); 3] = [
    ("secure", &[("secure", "true"), ("nosecure", "false")]),
    ("http_only", &[("httponly", "true"), ("nohttponly", "false")]),
    (
        "same_site",
        &[
            ("samesite=strict", "strict"),
            ("samesite=lax", "lax"),
            ("samesite=none", "none"),
            ("nosamesite", "false"),
        ],
    ),
];

/// The rules of `rewrite_cookies.flags`.
pub fn read(scope: &Scope<'_>, requests: &Requests, context: &Context<'_>) -> Result<Vec<Map>> {
    let mut rules = Vec::new();
    for directive in scope.all("proxy_cookie_flags") {
        context.spend(1, directive)?;
        match directive.words()[..] {
            ["off"] => return Ok(Vec::new()),
            [] | [_] => return Err(directive.invalid("takes a cookie and its flags, or `off`")),
            [cookie, ref flags @ ..] => {
                rules.extend(rule(directive, cookie, flags, requests, context)?)
            }
        }
    }
    Ok(rules)
}

fn rule(
    directive: &Directive,
    cookie: &str,
    flags: &[&str],
    requests: &Requests,
    context: &Context<'_>,
) -> Result<Option<Map>> {
    let fixed = |text: &str| {
        let value = context.definitions.expand(text, requests)?;
        requests.known(&value).as_text().map(str::to_ascii_lowercase)
    };
    let start = match cookie.strip_prefix('~') {
        Some("") => Some(Map::default()),
        Some(pcre) => (context.regex(pcre, true, directive)?)
            .filter(|regex| regex.excluded.is_none())
            .map(|regex| Map::default().with("regex", regex.compiled.to_string())),
        None => fixed(cookie).map(|name| Map::default().with("name", name)),
    };
    let words: Vec<_> = flags.iter().filter_map(|flag| fixed(flag)).collect();
    if start.is_none() || words.len() < flags.len() {
        let text =
            "needs backtracking or a variable that is not fixed, so cookies may lack its flags";
        directive.remark(Loss::Access, text);
    }
    Ok(start.map(|start| {
        FLAGS.iter().fold(start, |rule, (key, choices)| {
            let chosen = choices.iter().find(|(word, _)| words.iter().any(|own| own == word));
            rule.with(key, chosen.map(|&(_, value)| Yaml::Scalar(value.into())))
        })
    }))
}
