//! What a location serves: a backend's answer, or files and what stands in for a missing one.

use super::{Phases, Rules, each};
use crate::model::access;
use crate::model::compression::Compression;
use crate::model::handler::{Action, Files, Handler, Limits, Rule};
use crate::model::requests::Requests;
use crate::model::target::Target;
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::translate::locations::Location;
use crate::translate::static_files::{self, Root};
use crate::translate::{gzip, headers, limits, maps, proxy_pass};

/// Besides those that end in `_pass`, the directives that answer a location's requests.
const HANDLERS: &str = "check_status content_by_lua dav_methods echo empty_gif flv js_content mp4 passenger_enabled \
    perl req_status_show stub_status vhost_traffic_status_display";

/// A location, with the settings of the `if` or `limit_except` in it that applies.
struct Place<'l, 'a> {
    location: &'l Location<'a>,
    scope: Scope<'a>,
    try_files: Option<&'a Directive>,
}

impl<'a> Phases<'_, 'a> {
    pub(super) fn serve(
        &self,
        location: &Location<'a>,
        inner: Option<&'a Directive>,
        requests: Requests,
    ) -> Rules<'a> {
        let block = location.block;
        let scope = location.scope.enter(inner.map_or(&[], Directive::children));
        let place = Place {
            location,
            scope,
            try_files: block.child("try_files").filter(|_| inner.is_none()),
        };
        let pass = inner.and_then(Target::directive_in).or(Target::directive_in(block));
        let foreign =
            block.children().iter().chain(inner.map_or(&[][..], Directive::children)).find(
                |child| {
                    let name = child.name.trim_end_matches("_block").trim_end_matches("_file");
                    let is_handler =
                        name.ends_with("_pass") || HANDLERS.split(' ').any(|known| name == known);
                    is_handler && !matches!(&*child.name, "proxy_pass" | "grpc_pass")
                },
            );
        let refusal = match (foreign, pass.and(place.try_files)) {
            (Some(handler), _) => Some((handler, "has no equivalent")),
            (_, Some(try_files)) => {
                Some((try_files, "chooses the path for `proxy_pass`, which a route cannot"))
            }
            _ => None,
        };
        let mut texts = headers::texts(&place.scope, "add_header");
        texts.extend(place.scope.peek("proxy_cookie_flags").iter().flat_map(|flags| flags.words()));
        texts.extend(place.scope.peek("auth_basic").iter().map(|basic| basic.first()));
        texts.extend(pass.or(static_files::directive(&place.scope)).map(Directive::first));
        texts.extend(pass.iter().flat_map(|pass| {
            headers::texts(&place.scope, &pass.name.replace("pass", "set_header"))
        }));
        let mut parts = Vec::new();
        for part in limits::resolve_keys(self.context, &place.scope, requests)? {
            parts.extend(maps::resolve(self.context, part, &texts)?);
        }
        each(parts, |mut requests| {
            let closed = |requests: Requests, source, action| {
                Ok(vec![Rule { matcher: requests.matcher, handler: Handler::new(source, action) }])
            };
            let guards = match self.guards(&place.scope, &mut requests)? {
                Ok(guards) => guards,
                Err(guard) => return closed(requests, guard, Action::Closed),
            };
            let limits = limits::read(self.context, &place.scope, &requests);
            let error_pages =
                self.error_pages(&place.scope, &requests, &access::rules(&place.scope), |_| true)?;
            let own_headers = match (refusal, pass, place.try_files) {
                (None, None, Some(_)) => {
                    Some(headers::for_responses(None, &place.scope, &requests, self.context)?)
                }
                _ => None,
            };
            let mut rules = match (refusal, pass) {
                (Some((directive, why)), _) => {
                    closed(requests, directive, Action::closed(directive, Loss::Routing, why))?
                }
                (_, Some(pass)) => {
                    let mut handler = proxy_pass::read(
                        pass,
                        location,
                        &place.scope,
                        &mut requests,
                        self.context,
                    )?;
                    if let Action::Proxy(proxy) = &mut handler.action {
                        proxy.settings = proxy
                            .settings
                            .clone()
                            .with("mirror", self.mirror(&place.scope, &requests)?)
                            .with("accel_redirect", self.accel_redirect(&place.scope))
                            .with(
                                "intercept_errors",
                                self.intercept_errors(pass, &place.scope, &error_pages, &requests)?,
                            );
                    }
                    proxy_pass::keep_to_method(&place.scope, requests, handler)
                }
                _ => self.serve_files(&place, requests)?,
            };
            for Rule { handler, .. } in &mut rules {
                // This location refuses first, unless only its fallback has access rules.
                if let Some(own) = &own_headers
                    && (!guards.is_empty() || handler.guards.is_empty())
                {
                    let own = headers::on_refusals(own);
                    let differs = own != headers::on_refusals(&handler.response_headers);
                    let may_refuse =
                        !guards.is_empty() || matches!(handler.action, Action::Proxy(_));
                    handler.refusal_headers = (differs && may_refuse).then_some(own);
                }
                if handler.guards.is_empty() || handler.guards == guards {
                    handler.guards = guards.clone();
                } else if guards.is_empty() && handler.files.is_some() {
                    block.remark(
                        Loss::Access,
                        "has its files behind the access rules of its fallback too",
                    );
                } else if !guards.is_empty() {
                    *handler = Handler::new(
                        block,
                        Action::closed(
                            block,
                            Loss::Access,
                            "has other access rules than its fallback",
                        ),
                    );
                }
                put_limits_first(&limits, handler, block);
                if handler.error_pages.is_empty() {
                    handler.error_pages = error_pages.clone();
                }
            }
            Ok(rules)
        })
    }

    fn serve_files(&self, place: &Place<'_, 'a>, mut requests: Requests) -> Rules<'a> {
        let (Place { location, scope, try_files }, block) = (place, place.location.block);
        let words = try_files.map(|directive| directive.read().words()).unwrap_or_default();
        let (last, names) =
            words.split_last().map_or((None, &[][..]), |(last, names)| (Some(*last), names));
        if let Some(try_files) = try_files.filter(|_| names.is_empty()) {
            return Err(try_files.invalid("needs at least two arguments"));
        }
        let fallback = match try_files.zip(last).filter(|(_, last)| *last != "=404") {
            Some(given) => Some(given),
            None => self.page_that_takes_over(404, scope),
        };
        // A fallback that comes back here has not found its file.
        let fallback =
            fallback.filter(|(_, target)| requests.known(&requests.uri).as_text() != Some(target));
        let may_rewrite = fallback.is_none();
        // This is the customary way to go straight to the fallback.
        let root = if fallback.is_some() && names == ["/dev/null"] {
            None
        } else {
            let place = (*location, scope);
            Some(static_files::read(place, names, may_rewrite, &mut requests, self.context)?)
        };
        let mut files = match root {
            None => None,
            Some(Root::Files(files)) => Some(files),
            Some(Root::Unset) => {
                block.remark(
                    Loss::Changed,
                    "has no `root`, so it finds no file, where nginx has a default directory",
                );
                None
            }
            Some(Root::Lost(why)) => {
                let handler = Handler::new(block, Action::closed(block, Loss::Routing, why));
                return Ok(vec![Rule { matcher: requests.matcher, handler }]);
            }
        };
        let compression =
            if files.is_some() { gzip::compression(scope, true)? } else { Compression::Off };
        if let Some(files) = files.as_mut().filter(|_| !requests.is_side_trip) {
            self.check_index(files, location, &requests)?;
        }
        let Some((directive, target)) = fallback else {
            let action = if files.is_some() {
                Action::NotFound
            } else {
                Action::Respond { status: 404, body: None }
            };
            let response_headers = headers::for_responses(None, scope, &requests, self.context)?;
            let handler =
                Handler { files, response_headers, compression, ..Handler::new(block, action) };
            return Ok(vec![Rule { matcher: requests.matcher, handler }]);
        };
        if files.as_ref().is_some_and(|files| !files.index.is_empty()) {
            directive.remark(
                Loss::Changed,
                "also takes a directory with no index, for which nginx answered 301 or 403",
            );
        }
        let rules = match target.strip_prefix('=').map(str::parse) {
            Some(Ok(status @ 200..600)) => Some(self.answer(
                directive,
                Action::Respond { status, body: None },
                block,
                scope,
                requests.clone(),
            )?),
            Some(_) => None,
            None => self.redirect_inside(directive, target, requests.clone())?,
        };
        let mut rules = rules.unwrap_or_else(|| {
            let action = Action::closed(
                directive,
                Loss::Routing,
                "falls back on something with no equivalent",
            );
            vec![Rule { matcher: requests.matcher, handler: Handler::new(directive, action) }]
        });
        for Rule { handler, .. } in &mut rules {
            if let Some(files) = &files {
                put_files_first(files.clone(), handler, directive);
            }
            handler.compression = std::mem::take(&mut handler.compression).and(&compression);
        }
        Ok(rules)
    }
}

/// `handler` may have the limits of a fallback. nginx applies each kind only in the first location that has it.
fn put_limits_first(own: &Limits, handler: &mut Handler<'_>, location: &Directive) {
    let Limits { rate, concurrency } = &mut handler.limits;
    for (own, later) in [(&own.rate, rate), (&own.concurrency, concurrency)] {
        if !own.is_empty() {
            later.clone_from(own);
        } else if !later.is_empty() && handler.files.is_some() {
            location.remark(Loss::Access, "has its files behind the limits of its fallback too");
        }
    }
}

/// `handler` is what takes a missing file. If that serves files too, the two lists become one.
fn put_files_first(mut files: Files, handler: &mut Handler<'_>, directive: &Directive) {
    let is_last = matches!(handler.action, Action::NotFound);
    files.follows_links &= handler.files.as_ref().is_none_or(|later| later.follows_links);
    match handler.files.take() {
        Some(later)
            if later.root != files.root
                || later.prefix.is_some()
                || files.paths.len() + later.paths.len() > 14 =>
        {
            directive.remark(
                Loss::Routing,
                "falls back on files under another root, which count as missing",
            );
        }
        Some(Files { paths, index, fallback: None, .. }) if is_last && paths.len() == 1 => {
            let with_index = |directory: Value| {
                directory
                    .and(&Value::text(format!("/{}", index.first().map_or("", String::as_str))))
            };
            files.fallback = Some(paths[0].without_slash().map_or(paths[0].clone(), with_index));
        }
        Some(later) => {
            if later.response_headers != files.response_headers {
                directive.remark(
                    Loss::Changed,
                    "gives its own headers to the files of its fallback too",
                );
            }
            let spelled = |paths: Vec<Value>| {
                if paths.is_empty() { vec![Value::variable("path")] } else { paths }
            };
            files.paths = [spelled(files.paths), spelled(later.paths)].concat();
            files.index = if files.index.is_empty() { later.index } else { files.index };
            files.fallback = later.fallback;
        }
        None => {}
    }
    handler.files = Some(files);
}
