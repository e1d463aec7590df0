//! `error_page`.

use std::path::Path;

use anyhow::Result;

use super::Phases;
use crate::model::access;
use crate::model::handler::{self, Action, Handler, NewTarget, Rule};
use crate::model::requests::Requests;
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::translate::response_rewrites::{absolute, origin};
use crate::yaml::Map;

/// The gateway's limit for a page.
const MAX_PAGE_BYTES: u64 = 1 << 20;

struct ErrorPage<'a> {
    directive: &'a Directive,
    statuses: Vec<u16>,
    /// What follows `=`: nothing for the target's own status.
    new_status: Option<&'a str>,
    target: &'a str,
}

fn in_force<'a>(scope: &Scope<'a>) -> impl Iterator<Item = ErrorPage<'a>> {
    scope.peek("error_page").iter().filter_map(|&directive| {
        let (target, earlier) = directive.args.split_last()?;
        let statuses = earlier.iter().filter_map(|word| word.parse().ok()).collect();
        Some(ErrorPage {
            directive,
            statuses,
            new_status: earlier.last()?.strip_prefix('='),
            target,
        })
    })
}

fn page_for<'a>(status: u16, scope: &Scope<'a>) -> Option<ErrorPage<'a>> {
    in_force(scope).find(|page| page.statuses.contains(&status))
}

impl<'a> Phases<'_, 'a> {
    /// The page for `status`, if its target answers with a status of its own, as any other location does.
    pub(super) fn page_that_takes_over(
        &self,
        status: u16,
        scope: &Scope<'a>,
    ) -> Option<(&'a Directive, &'a str)> {
        let page = page_for(status, scope).filter(|page| page.target.starts_with(['@', '/']))?;
        matches!(page.new_status, Some("" | "200")).then(|| (page.directive.read(), page.target))
    }

    /// For `return STATUS`.
    pub(super) fn follow_error_page(
        &self,
        status: u16,
        scope: &Scope<'a>,
        requests: &Requests,
    ) -> Result<Option<Vec<Rule<'a>>>> {
        match self.page_that_takes_over(status, scope).filter(|_| !requests.is_side_trip) {
            Some((directive, target)) => self.redirect_inside(directive, target, requests.clone()),
            None => Ok(None),
        }
    }

    /// What the last of the target's rules does, which is the one for ordinary requests.
    pub(super) fn side_trip(
        &self,
        directive: &'a Directive,
        target: &str,
        requests: &Requests,
    ) -> Result<Option<(Handler<'a>, usize)>> {
        let mut requests = requests.clone();
        requests.is_side_trip = true;
        let mut rules = self.redirect_inside(directive, target, requests)?.unwrap_or_default();
        Ok(rules.pop().map(|last| (last.handler, rules.len())))
    }

    /// The route's `error_pages`, for the statuses that are `wanted`. Its clients have `passed` these access rules,
    /// unless the status is that of a refusal.
    pub(super) fn error_pages(
        &self,
        scope: &Scope<'a>,
        requests: &Requests,
        passed: &[*const Directive],
        wanted: impl Fn(u16) -> bool,
    ) -> Result<Map> {
        let (mut pages, mut seen) = (Map::default(), Vec::new());
        let has_auth = scope.peek("auth_request").first().is_some_and(|auth| auth.first() != "off");
        for page in in_force(scope).filter(|_| !requests.is_side_trip) {
            self.context.spend(page.statuses.len(), page.directive)?;
            for &status in &page.statuses {
                let is_handled = has_auth && status == 401
                    || status == 404 && self.page_that_takes_over(404, scope).is_some();
                if seen.contains(&status) || !wanted(status) || is_handled {
                    continue;
                }
                seen.push(status);
                if !(400..600).contains(&status) || (494..=497).contains(&status) {
                    page.directive.remark(
                        Loss::Dropped,
                        format!("loses {status}, which the gateway never answers"),
                    );
                    continue;
                }
                let key = std::ptr::from_ref(page.directive);
                if !self.pages.borrow().contains_key(&key) {
                    self.side_trip_rules.take();
                    let built = self.page(&page, requests)?;
                    self.pages.borrow_mut().insert(key, (built, self.side_trip_rules.take()));
                }
                let (built, rules) = &self.pages.borrow()[&key];
                if access::adds_no_rule(
                    rules,
                    if matches!(status, 401 | 403) { &[] } else { passed },
                ) {
                    pages = pages.with(&status.to_string(), built.clone());
                } else {
                    let text = "names a page behind access rules, so a client that has not passed them gets the gateway's own";
                    page.directive.remark(Loss::Routing, text);
                }
            }
        }
        Ok(pages)
    }

    /// The route's `intercept_errors`, given its `error_pages`.
    pub(super) fn intercept_errors(
        &self,
        pass: &Directive,
        scope: &Scope<'a>,
        pages: &Map,
        requests: &Requests,
    ) -> Result<Option<bool>> {
        let name = pass.name.replace("pass", "intercept_errors");
        if !scope.is_on(&name)? || requests.is_side_trip {
            return Ok(None);
        }
        let statuses = in_force(scope).flat_map(|page| page.statuses);
        for status in statuses.filter(|status| pages.get(&status.to_string()).is_none()) {
            // The page of a server's error may show what the application holds.
            let loss = if status >= 500 { Loss::Access } else { Loss::Routing };
            for flag in scope.peek(&name) {
                flag.remark(
                    loss,
                    format!(
                        "lets a backend's {status} through, since its page does not carry over"
                    ),
                );
            }
        }
        Ok((!pages.is_empty()).then_some(true))
    }

    fn page(&self, page: &ErrorPage<'a>, requests: &Requests) -> Result<Option<Map>> {
        let directive = page.directive.read();
        let is_inside = page.target.starts_with(['@', '/']);
        let mut anew = Requests::all(requests.arrival.clone());
        // One page serves every path, so any path will do to find it.
        anew.uri = Value::text("/");
        let handler = if is_inside { self.side_trip(directive, page.target, &anew)? } else { None };
        let with_status = |own: u16| {
            let status = page.new_status.map(|status| status.parse().unwrap_or(own));
            Map::default()
                .with("status", status.filter(|status| (200..600).contains(status)).map(u64::from))
        };
        let (loss, why) = match handler.map(|(handler, _)| handler) {
            Some(Handler { files: Some(files), action, .. })
                if files.paths.first().and_then(Value::as_text).is_some() =>
            {
                let path = format!("{}{}", files.root.trim_end_matches('/'), files.paths[0].head());
                if Path::new(&path)
                    .metadata()
                    .is_ok_and(|file| file.is_file() && file.len() <= MAX_PAGE_BYTES)
                {
                    directive.remark(
                        Loss::Changed,
                        "is read at the start and in each reload, not for each error",
                    );
                    return Ok(Some(Map::default().with("file", path).and(with_status(200))));
                }
                match action {
                    Action::Proxy(_) => (Loss::Routing, "leads to a backend"),
                    _ => (Loss::Dropped, "names a file that is missing here, or larger than 1 MiB"),
                }
            }
            Some(Handler { action: Action::Respond { status, body }, files: None, .. }) => {
                let status = if body.is_some() {
                    with_status(status)
                } else {
                    Map::default().with("status", u64::from(status))
                };
                return Ok(Some(handler::page(body).and(status)));
            }
            _ => (Loss::Routing, "leads to neither a file nor a fixed answer"),
        };
        // With these, nginx sends clients on to somewhere else.
        let changes_status = page.new_status.is_some() || !is_inside;
        directive.remark(
            if changes_status { loss } else { Loss::Dropped },
            format!("{why}, so the gateway's own page is used"),
        );
        Ok(None)
    }

    /// Where a 401 of `auth_request` sends the client.
    pub(super) fn sign_in(&self, scope: &Scope<'a>, requests: &Requests) -> Result<Option<Value>> {
        let Some(page) = page_for(401, scope) else { return Ok(None) };
        let directive = page.directive.read();
        let (status, location) = if page.target.starts_with(['@', '/']) {
            match self
                .side_trip(directive, page.target, requests)?
                .map(|(handler, _)| handler.action)
            {
                Some(Action::Redirect { status, location }) => (status, Some(location)),
                Some(Action::Proxy(proxy))
                    if page.target.starts_with('/') && proxy.target != NewTarget::Same =>
                {
                    directive.remark(
                        Loss::Routing,
                        "becomes a redirect to its page, which nginx served in place",
                    );
                    let page = Value::text(page.target);
                    (302, Some(absolute(&origin(scope, requests)?, page)))
                }
                _ => (302, None),
            }
        } else {
            let status = page.new_status.and_then(|status| status.parse().ok());
            (status.unwrap_or(302), self.context.definitions.expand(page.target, requests))
        };
        match (&location, status) {
            (None, _) => {
                directive.remark(Loss::Routing, "leads to no redirect, so the client gets the 401")
            }
            (_, 302) => {}
            _ => directive.remark(Loss::Changed, "redirects with 302"),
        }
        Ok(location)
    }
}
