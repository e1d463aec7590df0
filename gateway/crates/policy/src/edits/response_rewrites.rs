//! `rewrite_redirects` and `rewrite_cookies`.

use std::borrow::Cow;

use evenkeel_config::{
    Address, CookieFlags, PathMatch, RedirectRewrites, Replacement, SameSiteEdit, Variable,
};

use crate::protocol::cookies::name_and_value;
use crate::protocol::message::Fields;
use crate::protocol::path;
use crate::routing::render::{Place, render};
use crate::routing::route::Route;
use crate::routing::variables::{Groups, Variables};

/// Every line of the fields that the route rewrites, changed or not.
pub fn rewritten(
    route: &Route,
    variables: Variables<'_>,
    backend: Option<Address>,
    fields: &(impl Fields + ?Sized),
) -> Vec<(&'static str, Vec<u8>)> {
    let url = |url: &[u8]| {
        let new = match &route.config.rewrite_redirects {
            RedirectRewrites::Inverse => inverse(route, variables, backend, url),
            rules => replace(rules.listed(), variables, url, |url, from| url.strip_prefix(from)),
        };
        new.unwrap_or_else(|| url.into())
    };
    let mut lines = Vec::new();
    if !matches!(route.config.rewrite_redirects, RedirectRewrites::None) {
        lines.extend(fields.values_of("location").map(|value| ("Location", url(value))));
        lines.extend(fields.values_of("refresh").map(|value| {
            let at = value.windows(4).position(|word| word.eq_ignore_ascii_case(b"url="));
            (
                "Refresh",
                at.map_or(value.into(), |at| [&value[..at + 4], &url(&value[at + 4..])].concat()),
            )
        }));
    }
    if let Some(rules) = &route.config.rewrite_cookies {
        let attribute = |(index, attribute): (usize, &[u8])| {
            let (name, value) = name_and_value(attribute);
            let new = match &*name.trim_ascii().to_ascii_lowercase() {
                _ if index == 0 => None,
                b"path" => {
                    replace(&rules.path, variables, value, |path, from| path.strip_prefix(from))
                }
                b"domain" => replace(&rules.domain, variables, value, same_domain),
                _ => None,
            };
            new.map_or(attribute.into(), |new| [name, b"=", &new].concat())
        };
        lines.extend(fields.values_of("set-cookie").map(|cookie| {
            let mut parts: Vec<Vec<u8>> =
                cookie.split(|&byte| byte == b';').enumerate().map(attribute).collect();
            let name = name_and_value(&parts[0]).0.trim_ascii();
            if let Some(flags) = rules.flags.iter().find(|rule| rule.matches(name)) {
                set_flags(&mut parts, flags);
            }
            ("Set-Cookie", parts.join(&b';'))
        }));
    }
    lines
}

/// Edits a cookie that has been split at its semicolons.
fn set_flags(parts: &mut Vec<Vec<u8>>, flags: &CookieFlags) {
    for (name, is_set) in [("Secure", flags.secure), ("HttpOnly", flags.http_only)] {
        if let Some(is_set) = is_set {
            replace_attribute(parts, name, is_set.then_some(name));
        }
    }
    match flags.same_site {
        Some(SameSiteEdit::Set(value)) => {
            replace_attribute(parts, "SameSite", Some(&format!("SameSite={value}")));
        }
        Some(SameSiteEdit::Remove) => replace_attribute(parts, "SameSite", None),
        None => {}
    }
}

/// Removes every attribute of this name, and puts `new` where the first one was, or else at the end.
fn replace_attribute(parts: &mut Vec<Vec<u8>>, name: &str, new: Option<&str>) {
    let mut new = new.map(|text| format!(" {text}").into_bytes());
    for part in parts.split_off(1) {
        if name_and_value(&part).0.trim_ascii().eq_ignore_ascii_case(name.as_bytes()) {
            parts.extend(new.take());
        } else if !part.trim_ascii().is_empty() {
            parts.push(part);
        }
    }
    parts.extend(new);
}

fn same_domain<'a>(domain: &'a [u8], from: &[u8]) -> Option<&'a [u8]> {
    let [domain, from] = [domain, from].map(|name| name.strip_prefix(b".").unwrap_or(name));
    domain.eq_ignore_ascii_case(from).then_some(b"")
}

/// By the first rule that matches. `after` gives what follows a rule's `from`, if the value has that.
fn replace(
    rules: &[Replacement],
    variables: Variables<'_>,
    value: &[u8],
    after: impl for<'a> Fn(&'a [u8], &[u8]) -> Option<&'a [u8]>,
) -> Option<Vec<u8>> {
    rules.iter().find_map(|rule| {
        let mut groups = Groups::default();
        let rest = match &rule.regex {
            Some(regex) => groups.capture(regex, value, false, true).then_some(&b""[..])?,
            None => after(value, &variables.render(rule.from.as_ref()?, Place::Url))?,
        };
        let to = render(&rule.to, Place::Url, |variable| {
            let own = if let Variable::Group(name) = variable { groups.get(name) } else { None };
            own.unwrap_or_else(|| variables.get(variable)).into()
        });
        Some([&*to, rest].concat())
    })
}

/// `None` for a URL on another host, or one that is relative to the page.
fn inverse(
    route: &Route,
    variables: Variables<'_>,
    backend: Option<Address>,
    url: &[u8],
) -> Option<Vec<u8>> {
    let public = variables.get(&Variable::Header(http::header::HOST));
    let url =
        url.strip_prefix(b"//").map_or(Cow::from(url), |rest| [b"http://", rest].concat().into());
    let (authority, target) = path::split_target(&url)?;
    let mut origin = Vec::new();
    if let Some(authority) = authority.map(str::as_bytes) {
        let of_shares = route.config.share_edits.iter().map(|share| &share.request_headers);
        let mut set = of_shares
            .chain([&route.config.request_headers])
            .filter_map(|edits| edits.value_set_for("host"));
        let is_inner = set
            .any(|host| is_same_host(&variables.render(host, Place::Header), authority))
            || backend
                .is_some_and(|backend| is_same_host(backend.authority().as_bytes(), authority));
        let is_public = is_same_host(public, authority);
        let is_https = url[..6].eq_ignore_ascii_case(b"https:");
        if !is_public && !is_inner {
            return None;
        }
        // A backend that sends its client to HTTPS must not be sent back to plain HTTP.
        let scheme =
            if is_public && is_https { b"https" } else { variables.get(&Variable::Scheme) };
        origin.extend([scheme, b"://", public].concat().into_iter().filter(|_| !public.is_empty()));
    }
    Some([origin, with_public_prefix(route, &target).unwrap_or(target.into())].concat())
}

fn is_same_host(one: &[u8], other: &[u8]) -> bool {
    let [one, other] = [one, other]
        .map(|host| host.strip_suffix(b":80").or(host.strip_suffix(b":443")).unwrap_or(host));
    one.eq_ignore_ascii_case(other)
}

/// `None` if the route keeps its prefix, or `target` is outside the one that the backend sees.
fn with_public_prefix(route: &Route, target: &[u8]) -> Option<Vec<u8>> {
    let rewrite = route.config.rewrite.as_ref().and_then(|path| path.0.as_literal());
    let inner = rewrite.or(route.config.strip_prefix.then_some("/"))?;
    let (public, inner, may_follow): (_, _, &[u8]) = match route.config.path_match() {
        PathMatch::Regex => return None,
        PathMatch::Exact(public) => (public, inner, b"?#"),
        // Many paths lead to the one that the backend sees, so there is no way back.
        _ if route.config.replaces_path => return None,
        PathMatch::Segments(public) => (public, inner.trim_end_matches('/'), b"/?#"),
        PathMatch::StartsWith(public) => (public, inner, b""),
    };
    let rest = target.strip_prefix(inner.as_bytes())?;
    let is_whole =
        may_follow.is_empty() || rest.first().is_none_or(|next| may_follow.contains(next));
    let root: &[u8] = if public.is_empty() && !rest.starts_with(b"/") { b"/" } else { b"" };
    is_whole.then(|| [public.as_bytes(), root, rest].concat())
}
