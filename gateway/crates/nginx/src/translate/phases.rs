//! A server's requests through nginx's phases: the server's script, the search for a location, that
//! location's script, access rules, and content. Internal redirects go round again.

mod content;
mod error_pages;
mod guards;
mod index;
pub mod internal;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use anyhow::Result;

use crate::model::handler::{Action, Handler, Rule};
use crate::model::requests::{Requests, Test};
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::parse::values::{self, Size};
use crate::translate::context::Context;
use crate::translate::locations::{Found, Kind, Location};
use crate::translate::script::{self, Ending};
use crate::translate::servers::Server;
use crate::translate::{headers, limits, maps, response_rewrites};
use crate::yaml::Map;

/// nginx answers 500 after this many.
const MAX_RESTARTS: u8 = 10;
/// Each of these repeats the server's locations as conditions.
const MAX_RESTARTS_WITH_VARIABLES: u8 = 2;

pub struct Phases<'s, 'a> {
    server: &'s Server<'a>,
    context: &'s Context<'a>,
    /// By the address of the `error_page`.
    pages: RefCell<HashMap<*const Directive, Page>>,
    /// The access rules of the location that the latest side trip came to.
    side_trip_rules: RefCell<Vec<*const Directive>>,
    samples: OnceCell<Vec<(&'s Location<'a>, String)>>,
}

/// An entry of `error_pages`, if there is one, and the access rules that nginx puts before it.
type Page = (Option<Map>, Vec<*const Directive>);

type Rules<'a> = Result<Vec<Rule<'a>>>;

fn each<'a, T>(parts: Vec<T>, mut rules_of: impl FnMut(T) -> Rules<'a>) -> Rules<'a> {
    parts.into_iter().try_fold(Vec::new(), |mut all, part| {
        all.extend(rules_of(part)?);
        Ok(all)
    })
}

impl<'s, 'a> Phases<'s, 'a> {
    pub fn new(server: &'s Server<'a>, context: &'s Context<'a>) -> Self {
        Self {
            server,
            context,
            pages: RefCell::default(),
            side_trip_rules: RefCell::default(),
            samples: OnceCell::new(),
        }
    }

    /// In the order in which they are to be matched. The last takes all that is left.
    pub fn run(&self, mut requests: Requests) -> Rules<'a> {
        requests.variables.insert("server_name".into(), Some(Value::text(self.server.name)));
        let Server { block, scope, .. } = self.server;
        if scope.is_on("ssl_reject_handshake")? && requests.arrival.is_tls {
            for flag in scope.peek("ssl_reject_handshake") {
                flag.remark(Loss::Changed, "closes the connection only at its first request, so the client sees a certificate");
            }
            let handler = Handler::new(block, Action::Respond { status: 444, body: None });
            return Ok(vec![Rule { matcher: requests.matcher, handler }]);
        }
        each(script::run(self.context, block, requests)?, |ending| match ending.answer {
            Some((step, action)) => self.answer(step, action, block, scope, ending.requests),
            None => self.search(ending.requests),
        })
    }

    /// nginx does not decode what a rewrite takes from the query or a header. The gateway would, or the
    /// backend, and `%2F` would then lead past the locations that the path was tested against.
    fn search(&self, mut requests: Requests) -> Rules<'a> {
        let (uri, block) = (requests.uri.clone(), self.server.block);
        let is_undecoded =
            |name: &&str| ["query", "header:", "cookie:"].iter().any(|kind| name.starts_with(kind));
        let mut rules = Vec::new();
        for name in uri.variables().filter(is_undecoded) {
            let Some(escape) = self.context.regex("%", false, block)? else { continue };
            if let (Some(escaped), _) =
                requests.divide(&Value::variable(name), &Test::Matches(escape), true)
            {
                block.remark(
                    Loss::Changed,
                    "answers 404 where a rewrite would bring a `%` into the path",
                );
                let handler = Handler::new(block, Action::Respond { status: 404, body: None });
                rules.push(Rule { matcher: escaped.matcher, handler });
            }
        }
        rules.extend(self.search_locations(requests)?);
        Ok(rules)
    }

    fn search_locations(&self, requests: Requests) -> Rules<'a> {
        each(self.server.locations.search(requests, self.context)?, |(mut requests, found)| {
            match found {
                Found::Location(location) => {
                    let limit = match location.scope.one("client_max_body_size") {
                        Some(limit) => values::size_limit(limit)?,
                        None => Some(Size::default_body_limit()),
                    };
                    requests.body_limit = requests.body_limit.into_iter().chain(limit).min();
                    self.enter(location, requests)
                }
                Found::WithoutSlash(Location { block, text, scope, .. }) => {
                    let location =
                        Value::text(*text).encoded().and(&Value::text("?")).and(&requests.args);
                    self.answer(
                        block,
                        Action::Redirect { status: 301, location },
                        block,
                        scope,
                        requests,
                    )
                }
            }
        })
    }

    fn enter(&self, location: &Location<'a>, mut requests: Requests) -> Rules<'a> {
        let Location { block, scope, .. } = location;
        block.read();
        if !scope.peek("internal").is_empty() {
            if !requests.is_internal {
                return self.enter_from_outside(location, requests);
            }
            scope.all("internal");
        }
        if location.kind == Kind::Server {
            return self.serve(location, None, requests);
        }
        // For other methods, nginx takes the settings of `limit_except`, and runs no script.
        let limit = block.child("limit_except").filter(|_| !requests.is_side_trip);
        let others = limit.map(|limit| (limit.read(), requests.clone()));
        if let Some(limit) = limit {
            let mut methods: Vec<_> =
                limit.args.iter().map(|method| method.to_ascii_uppercase()).collect();
            methods.extend(
                (methods.iter().any(|m| m == "GET") && methods.iter().all(|m| m != "HEAD"))
                    .then(|| "HEAD".into()),
            );
            methods.retain(|method| {
                requests.matcher.methods.is_empty() || requests.matcher.methods.contains(method)
            });
            requests.matcher.methods = methods;
        }
        let is_any_listed = limit.is_none() || !requests.matcher.methods.is_empty();
        let endings =
            if is_any_listed { script::run(self.context, block, requests)? } else { Vec::new() };
        let mut rules =
            each(endings, |Ending { requests, condition, has_new_uri, answer }| match answer {
                Some((step, action)) => {
                    let scope = scope.enter(condition.map_or(&[], Directive::children));
                    self.answer(step, action, block, &scope, requests)
                }
                None if has_new_uri => {
                    limits::leave_behind(scope);
                    self.restart(block, requests, |requests| self.search(requests))
                }
                None => self.serve(location, condition, requests),
            })?;
        if let Some((limit, others)) = others {
            rules.extend(self.serve(location, Some(limit), others)?);
        }
        Ok(rules)
    }

    fn restart(
        &self,
        source: &'a Directive,
        mut requests: Requests,
        go: impl FnOnce(Requests) -> Rules<'a>,
    ) -> Rules<'a> {
        let is_fixed = requests.uri.is("path") || requests.known(&requests.uri).as_text().is_some();
        requests.restarts = (requests.restarts.0 + 1, requests.restarts.1 + u8::from(!is_fixed));
        let action = match requests.restarts {
            (..=MAX_RESTARTS, ..=MAX_RESTARTS_WITH_VARIABLES) => return go(requests),
            (..=MAX_RESTARTS, _) => Action::closed(
                source,
                Loss::Routing,
                "rewrites a path that has been rewritten twice",
            ),
            _ => Action::Respond { status: 500, body: None },
        };
        Ok(vec![Rule { matcher: requests.matcher, handler: Handler::new(source, action) }])
    }

    /// To `@NAME`, or to a URI with its own query. `None` if it needs a variable with no equivalent.
    fn redirect_inside(
        &self,
        directive: &'a Directive,
        target: &str,
        mut requests: Requests,
    ) -> Result<Option<Vec<Rule<'a>>>> {
        requests.is_internal = true;
        if target.starts_with('@') {
            let Some(named) = self.server.locations.named.get(target) else { return Ok(None) };
            requests.restarts.0 += 1;
            return (requests.restarts.0 <= MAX_RESTARTS)
                .then(|| self.enter(named, requests))
                .transpose();
        }
        let expand = |text: &str| self.context.definitions.expand(text, &requests);
        let target =
            target.replace("$is_args$args", "?$args").replace("$is_args$query_string", "?$args");
        let (path, args) = target.split_once('?').unwrap_or((&target, ""));
        let Some((path, args)) =
            expand(path).zip(expand(args)).filter(|(path, _)| !path.has("uri"))
        else {
            return Ok(None);
        };
        (requests.uri, requests.args, requests.is_target_intact, requests.has_left_location) =
            (path, args, false, false);
        self.restart(directive, requests, |requests| self.run(requests)).map(Some)
    }

    /// An answer of nginx's own, which no access rule comes before. `step` has given it, in `source`.
    fn answer(
        &self,
        step: &'a Directive,
        action: Action,
        source: &'a Directive,
        scope: &Scope<'a>,
        requests: Requests,
    ) -> Rules<'a> {
        if let Action::Respond { status, body: None } = action
            && let Some(rules) = self.follow_error_page(status, scope, &requests)?
        {
            return Ok(rules);
        }
        each(
            maps::resolve(self.context, requests, &headers::texts(scope, "add_header"))?,
            |requests| {
                let action = match action.clone() {
                    Action::Closed => {
                        return Ok(vec![Rule {
                            matcher: requests.matcher,
                            handler: Handler::new(step, Action::Closed),
                        }]);
                    }
                    Action::Redirect { status, location } => {
                        let location = response_rewrites::absolute(
                            &response_rewrites::origin(scope, &requests)?,
                            location,
                        );
                        Action::Redirect { status, location }
                    }
                    Action::Respond { status, body } => Action::Respond {
                        status,
                        body: body.map(|(body, _)| (body, content_type(scope, &requests))),
                    },
                    other => other,
                };
                limits::pass_over(scope);
                let mut handler = Handler::new(source, action);
                handler.response_headers =
                    headers::for_responses(None, scope, &requests, self.context)?;
                if let Action::Respond { status, body: None } = handler.action {
                    handler.error_pages =
                        self.error_pages(scope, &requests, &[], |own| own == status)?;
                }
                Ok(vec![Rule { matcher: requests.matcher, handler }])
            },
        )
    }
}

/// Of a `return` with a text: by the path's extension, or else `default_type`.
fn content_type(scope: &Scope<'_>, requests: &Requests) -> String {
    let default = scope.one("default_type").map(Directive::first);
    let by_name = requests
        .known(&requests.uri)
        .as_text()
        .and_then(|path| mime_guess::from_path(path).first_raw());
    let kind = by_name.or(default).filter(|kind| kind.parse::<http::HeaderValue>().is_ok());
    kind.unwrap_or("text/plain").into()
}
