//! Whether a route takes a request whose host and path lead to it.

use std::fmt;

use evenkeel_config::{Name, Pattern, RouteConfig, Subject, Template, Variable};
use percent_encoding::percent_decode;

use crate::protocol::cookies::cookie;
use crate::protocol::message::Fields;
use crate::routing::regex_filter::Requirement;
use crate::routing::render::{Place, render};
use crate::routing::route::Route;
use crate::routing::variables::{Groups, RequestView};

/// The first thing that a request fails.
pub enum Mismatch<'a> {
    IsSecure,
    Listener,
    Method,
    Path,
    Condition(&'a Subject),
}

/// `path` is one reading of the request's, in canonical form. `listener` is its listener's name.
pub fn check<'r>(
    route: &'r Route,
    request: &RequestView<'_, impl Fields + ?Sized>,
    listener: Option<&Name>,
    path: &str,
) -> Result<(), Mismatch<'r>> {
    check_but_for(route, request, listener, path, |_| false)
}

/// As [`check`], without the conditions on subjects that are `skipped`.
#[inline]
pub fn check_but_for<'r>(
    route: &'r Route,
    request: &RequestView<'_, impl Fields + ?Sized>,
    listener: Option<&Name>,
    path: &str,
    skipped: impl Fn(&Subject) -> bool,
) -> Result<(), Mismatch<'r>> {
    check_request(route, request, listener)?;
    let config = &route.config;
    if let Some(regex) = &config.regex {
        let decoded = || std::borrow::Cow::from(percent_decode(path.as_bytes()));
        if !path.starts_with(&route.prefix) || !regex.0.is_match(&decoded()) {
            return Err(Mismatch::Path);
        }
    }
    if config.conditions.is_empty() {
        Ok(())
    } else {
        groups_but_for(config, request, path.as_bytes(), skipped).map(drop)
    }
}

/// What the decoded path must contain for [`check`] to pass a regex route.
pub fn requirement(route: &Route) -> Requirement {
    let mut sets = route.config.regex.as_ref().map(Pattern::required_literals).unwrap_or_default();
    if !route.prefix.is_empty() {
        let prefix = percent_decode(route.prefix.as_bytes());
        sets.push(vec![prefix.map(|byte| byte.to_ascii_lowercase()).collect()]);
    }
    sets
}

/// The part of [`check`] that no path or condition comes into: the scheme, the listener and the method.
pub fn check_request<'r>(
    route: &'r Route,
    request: &RequestView<'_, impl Fields + ?Sized>,
    listener: Option<&Name>,
) -> Result<(), Mismatch<'r>> {
    let ensure = |holds: bool, mismatch| holds.then_some(()).ok_or(mismatch);
    let config = &route.config;
    ensure(!(request.client.is_secure && config.action.is_only_for_plain()), Mismatch::IsSecure)?;
    let is_served = |names: &Vec<Name>| listener.is_some_and(|own| names.contains(own));
    ensure(config.listeners.as_ref().is_none_or(is_served), Mismatch::Listener)?;
    let methods = config.methods.as_ref();
    ensure(
        methods.is_none_or(|all| all.iter().any(|m| m.0 == request.head.method)),
        Mismatch::Method,
    )
}

/// Checks the conditions in order, and gives what they and the route's regex have captured.
pub fn groups<'r>(
    route: &'r RouteConfig,
    request: &RequestView<'_, impl Fields + ?Sized>,
    path: &[u8],
) -> Result<Groups, Mismatch<'r>> {
    groups_but_for(route, request, path, |_| false)
}

fn groups_but_for<'r>(
    route: &'r RouteConfig,
    request: &RequestView<'_, impl Fields + ?Sized>,
    path: &[u8],
    skipped: impl Fn(&Subject) -> bool,
) -> Result<Groups, Mismatch<'r>> {
    let mut groups = Groups::default();
    route.regex.iter().for_each(|regex| _ = groups.capture(regex, path, true, true));
    for (subject, condition) in route.conditions.iter().filter(|(subject, _)| !skipped(subject)) {
        let holds = match subject {
            Subject::Header(name) => condition.holds(request.header(name.as_str()).as_deref()),
            Subject::Cookie(name) => condition.holds(cookie(request.head.fields, name)),
            Subject::Parameter(name) => {
                let found =
                    request.parameters().find(|(own, _)| form_decoded(own) == name.as_bytes());
                condition.holds(found.map(|(_, value)| form_decoded(value)).as_deref())
            }
            Subject::Template(template) => {
                let text = render(template, Place::Text, |variable| {
                    request.value(variable, path, &groups)
                });
                let is_path = is_made_of_path(template);
                match &condition.regex {
                    Some(regex) => groups.capture(regex, &text, is_path, false) != condition.not,
                    None if condition.present.is_some() && text.is_empty() => condition.holds(None),
                    None if is_path => {
                        condition.holds(Some(&percent_decode(&text).collect::<Vec<_>>()))
                    }
                    None => condition.holds(Some(&text)),
                }
            }
        };
        holds.then_some(()).ok_or(Mismatch::Condition(subject))?;
    }
    Ok(groups)
}

/// Such a template is judged decoded, as a path is.
fn is_made_of_path(template: &Template) -> bool {
    template.variables().all(|variable| matches!(variable, Variable::Path | Variable::Group(_)))
}

fn form_decoded(text: &[u8]) -> Vec<u8> {
    let spaced: Vec<u8> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_decode(&spaced).collect()
}

impl fmt::Display for Mismatch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IsSecure => f.write_str("it takes only plain requests"),
            Self::Listener => f.write_str("it is not served on this listener"),
            Self::Method => f.write_str("it does not take this method"),
            Self::Path => f.write_str("its regex does not match"),
            Self::Condition(subject) => write!(f, "its condition on {subject} fails"),
        }
    }
}
