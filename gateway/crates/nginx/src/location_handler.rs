//! What nginx does with the requests of one location.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use evenkeel_config::HostPattern;

use crate::directive::{Directive, Loss};
use crate::pools::Pools;
use crate::proxy_pass::{Proxy, is_stripping_rewrite};
use crate::redirect::{Condition, Redirect, Site};
use crate::scope::Scope;
use crate::target::Target;
use crate::yaml::Map;
use crate::{access, headers};

#[derive(Clone)]
pub struct LocationHandler<'a> {
    /// A `location`, or the `return` or `server` that stands for one.
    pub source: &'a Directive,
    pub action: Action,
    /// For plain requests, ahead of `action`.
    pub upgrade: Option<Redirect>,
}

#[derive(Clone, PartialEq)]
pub enum Action {
    Proxy(Proxy),
    /// A proxy behind an access rule, which is named.
    Guarded(Proxy, String),
    /// With its response headers.
    Redirect(Redirect, Map),
    /// nginx answers with an error.
    Refuse,
    /// nginx does something else that a route cannot, such as serve files.
    Other,
}

/// What the `if`s, `rewrite`s and `return`s of a block come to. nginx runs them in order, before
/// any access rule, and a location inherits none of them.
#[derive(Default)]
pub struct Script<'a> {
    /// The answer that every request gets.
    pub answer: Option<LocationHandler<'a>>,
    pub upgrade: Option<Redirect>,
    /// The answers for single hosts.
    pub by_host: HashMap<HostPattern, LocationHandler<'a>>,
    pub guard: Option<&'a Directive>,
    strips_prefix: bool,
}

impl<'a> Script<'a> {
    /// `prefix` is a location's; `hosts` are a server's.
    pub fn read(
        block: &'a Directive,
        prefix: Option<&str>,
        hosts: &BTreeSet<HostPattern>,
        site: &Site,
        scope: &Scope<'_>,
    ) -> Result<Self> {
        let mut script = Self::default();
        let redirecting = |source, redirect| -> Result<_> {
            let action = Action::Redirect(redirect, headers::for_responses(None, scope)?);
            Ok(LocationHandler { source, action, upgrade: None })
        };
        for step in block.children() {
            if let Some(redirect) = Redirect::parse(step, site) {
                script.answer = Some(redirecting(step.read(), redirect)?);
                break;
            }
            if step.name == "return" {
                let action = if access::is_refusal(step) { Action::Refuse } else { Action::Other };
                script.answer = Some(LocationHandler { source: step, action, upgrade: None });
                break;
            }
            match Redirect::parse_if(step, site) {
                Some((Condition::IsPlain, redirect)) if redirect.is_https() => {
                    let is_own = !hosts.is_empty() && hosts.iter().all(|h| redirect.is_upgrade(h));
                    if !is_own && redirect != redirect.keeping_host() {
                        step.remark(Loss::Changed, "keeps the host that the client asked for");
                    }
                    script.upgrade = Some(redirect.keeping_host());
                }
                Some((Condition::HostIs(name), redirect))
                    if hosts.contains(&HostPattern::Exact(name.clone())) =>
                {
                    let place = redirecting(step, redirect)?;
                    script.by_host.entry(HostPattern::Exact(name)).or_insert(place);
                }
                _ if prefix.is_some_and(|prefix| is_stripping_rewrite(step, prefix)) => {
                    script.strips_prefix = true;
                }
                _ => {
                    script.guard = script.guard.or(access::judge(step).then_some(step));
                    continue;
                }
            }
            for part in std::iter::once(step).chain(step.children()) {
                part.read();
            }
        }
        Ok(script)
    }
}

/// A server, as its locations see it.
pub struct ServerContext<'a, 'b> {
    pub block: &'a Directive,
    pub scope: &'b Scope<'a>,
    pub site: &'b Site,
    pub script: &'b Script<'a>,
}

impl<'a> LocationHandler<'a> {
    /// `scope` is the location's own.
    pub fn read(
        location: &'a Directive,
        prefix: &str,
        scope: &Scope<'a>,
        server: &ServerContext<'a, '_>,
        pools: &mut Pools<'_>,
    ) -> Result<Self> {
        let script = Script::read(location, Some(prefix), &BTreeSet::new(), server.site, scope)?;
        let upgrade = server.script.upgrade.clone().or(script.upgrade);
        let place = |action| Ok(Self { source: location, action, upgrade: upgrade.clone() });
        if let Some(answer) = script.answer {
            return place(answer.action);
        }
        let mut guards = access::guards(scope);
        guards.extend(server.script.guard.into_iter().chain(script.guard));
        let (mut passer, mut scope) = (location, scope.clone());
        if let Some(files) = location.child("try_files") {
            let Some(named) = fallback(files, server.block) else { return place(Action::Other) };
            files.remark(Loss::Changed, "looks for no file: every request goes to the backend");
            (passer, scope) = (named.read(), server.scope.enter(named.children()));
            guards.extend(access::guards(&scope));
            guards.extend(named.children().iter().filter(|step| access::judge(step)));
        }
        let Some(pass) = Target::directive_in(passer) else { return place(Action::Other) };
        let Some(proxy) = Proxy::read(pass, prefix, script.strips_prefix, &scope, pools)? else {
            return place(Action::Other);
        };
        guards.iter().for_each(|guard| access::close(guard));
        place(match guards.first() {
            Some(guard) => Action::Guarded(proxy, guard.name.clone()),
            None => Action::Proxy(proxy),
        })
    }

    pub fn open_proxy(&self) -> Option<&Proxy> {
        match &self.action {
            Action::Proxy(proxy) => Some(proxy),
            _ => None,
        }
    }

    pub fn has_backend(&self) -> bool {
        matches!(self.action, Action::Proxy(_) | Action::Guarded(..))
    }
}

/// The `@name` that `try_files` ends with, if that is a proxy.
fn fallback<'a>(files: &Directive, server: &'a Directive) -> Option<&'a Directive> {
    let name = files.args.last().filter(|name| name.starts_with('@'))?;
    let named = server.children().iter().find(|l| l.name == "location" && l.first() == name)?;
    let is_proxy = Target::directive_in(named).is_some() && named.child("return").is_none();
    is_proxy.then_some(named)
}
