//! Tengine's `session_sticky`, and nginx's `sticky cookie`.

use anyhow::Result;
use evenkeel_config::HostName;

use crate::parse::directive::{Loss, printable};
use crate::parse::scope::Scope;
use crate::parse::values::{self, parameter, time_to_yaml};
use crate::yaml::{Map, Yaml};

/// The pool's `sticky`.
pub fn read(upstream: &Scope<'_>) -> Result<Option<Map>> {
    let Some(directive) = upstream.one("session_sticky").or_else(|| upstream.one("sticky")) else {
        return Ok(None);
    };
    let words = directive.words();
    let (mut cookie, options) = match words[..] {
        ["cookie", name, ref options @ ..] => (name, options),
        ["route" | "learn", ..] => {
            directive.remark(
                Loss::Routing,
                "follows the backends' own cookies, which the gateway cannot",
            );
            return Ok(None);
        }
        ref options => ("route", options),
    };
    directive.remark(Loss::Changed, "has other cookie values, so each client moves once");
    let (mut keys, mut seen) = (Map::default(), Vec::new());
    for (name, text) in options.iter().map(|option| parameter(option)) {
        let (key, value): (_, Yaml) = match (name, text) {
            ("cookie" | "name", _) if text.parse::<http::HeaderName>().is_ok() => {
                cookie = text;
                continue;
            }
            ("mode", "insert") | ("fallback", "on") | ("hash" | "httponly" | "option", _) => {
                continue;
            }
            ("path", _) if text.starts_with('/') => ("path", text.into()),
            ("domain", _) if HostName::parse(text.trim_start_matches('.')).is_ok() => {
                ("domain", text.trim_start_matches('.').into())
            }
            ("samesite", "strict" | "lax" | "none") => ("same_site", text.into()),
            ("maxage" | "expires", _) if text != "max" => {
                let age = values::milliseconds(directive, text)?;
                (
                    "max_age",
                    time_to_yaml(values::clamped(directive, age, 1_000..=*values::TIMES_MS.end())),
                )
            }
            _ => {
                directive.remark(Loss::Changed, format!("loses `{}`", printable(name)));
                continue;
            }
        };
        if !seen.contains(&key) {
            seen.push(key);
            keys = keys.with(key, value);
        }
    }
    Ok(Some(Map::default().with("cookie", cookie).and(keys)))
}
