//! What no single value of a route can check.

use super::{RouteConfig, RouteTemplate};
use crate::diagnostics::error::{ConfigError, shorten};
use crate::pool::check_retried_statuses;
use crate::route::action::{Action, Redirect};
use crate::route::condition::Subject;
use crate::route::loader::Loader;
use crate::route::page::finish_error_pages;
use crate::route::response_rewrites::RedirectRewrites;
use crate::values::file_store::FileStore;
use crate::values::pattern::Pattern;
use crate::values::template::{Template, Variable};

type Result<T = ()> = std::result::Result<T, ConfigError>;

const MAX_CONDITIONS: usize = 64;
const MAX_MIRRORS: usize = 32;

fn ensure(holds: bool, key: &str, message: &str) -> Result {
    if holds { Ok(()) } else { Err(ConfigError::new(message).under(key)) }
}

impl RouteConfig {
    /// Also sets `conditions` and `action`, and reads the files that the route names.
    pub(crate) fn finish(&mut self, store: FileStore<'_>, loader: &mut Loader) -> Result {
        self.check_hosts()?;
        self.check_path()?;
        self.regex_start = self.regex.as_ref().map(Pattern::literal_start).unwrap_or_default();
        self.gather_conditions()?;
        self.gather_share_edits()?;
        self.choose_action()?;
        if let Some(rollback) = &self.rollback {
            rollback.check(self).map_err(|error| error.under("rollback"))?;
        }
        self.choose_rewrite()?;
        self.check_edits()?;
        if let Some(statuses) = self.retries.as_ref().and_then(|own| own.statuses.as_ref()) {
            check_retried_statuses(statuses)?;
        }
        ensure(
            self.cache.is_none() || !self.action.pools().is_empty(),
            "cache",
            "keeps the responses of backends, so it needs `pool` or `split`",
        )?;
        if self.mirrors().len() > MAX_MIRRORS {
            let message = format!("exceeds the limit of {MAX_MIRRORS} mirrors");
            return Err(ConfigError::new(message).under("mirror"));
        }
        self.resolve_target();
        self.check_variables()?;
        self.check_limits()?;
        if let Some(cors) = &mut self.cors {
            cors.finish(self.methods.as_deref().unwrap_or_default())
                .map_err(|e| e.under("cors"))?;
        }
        if let Action::Respond(page) = &mut self.action {
            page.finish(store, loader).map_err(|error| error.under("respond"))?;
        }
        if let Some(mut files) = self.files.take() {
            files.finish(store).map_err(|error| error.under("files"))?;
            let replacement = match &self.rewrite {
                Some(path) => path.0.as_literal().filter(|_| !self.replaces_path),
                None => self.strip_prefix.then_some(""),
            };
            files.place(self.prefix(), replacement.unwrap_or(self.prefix()));
            self.files = Some(files);
        }
        if let Some(basic) = &mut self.basic_auth {
            let path = store.on_disk(&basic.file).map_err(|error| error.under("file"));
            basic.users =
                path.and_then(|path| loader.users(&path)).map_err(|e| e.under("basic_auth"))?;
        }
        if let Some(jwt) = &mut self.jwt {
            let why = "cannot go with `basic_auth`, since a request has one Authorization header";
            ensure(self.basic_auth.is_none(), "jwt", why)?;
            jwt.finish(&mut self.request_headers, store, loader).map_err(|e| e.under("jwt"))?;
        }
        finish_error_pages(&mut self.error_pages, store, loader)
    }

    fn check_path(&self) -> Result {
        let by_letters = self.regex.is_some() || self.starts_with.is_some();
        if [!self.path.is_empty(), self.exact.is_some(), by_letters]
            .iter()
            .filter(|is| **is)
            .count()
            > 1
        {
            return Err(ConfigError::new(
                "takes one of `path`, `exact`, `starts_with` and `regex`",
            ));
        }
        let is_empty = "is empty, so nothing would match; leave it out for all";
        ensure(self.methods.as_ref().is_none_or(|all| !all.is_empty()), "methods", is_empty)?;
        ensure(self.listeners.as_ref().is_none_or(|all| !all.is_empty()), "listeners", is_empty)
    }

    fn gather_conditions(&mut self) -> Result {
        type Read = fn(&str) -> std::result::Result<Subject, String>;
        let header: Read = |name| {
            name.parse()
                .map(Subject::Header)
                .map_err(|_| format!("`{}` is not a header's name", shorten(name)))
        };
        let template: Read = |text| match Template::parse(text)? {
            template if template.as_literal().is_some() => {
                Err("has no variable; write one in braces, as in \"{scheme}\"".into())
            }
            template => Ok(Subject::Template(template)),
        };
        let named: [(_, Read, _); 3] = [
            ("headers", header, std::mem::take(&mut self.headers)),
            ("query", |name| Ok(Subject::Parameter(name.into())), std::mem::take(&mut self.query)),
            ("cookies", |name| Ok(Subject::Cookie(name.into())), std::mem::take(&mut self.cookies)),
        ];
        let when = std::mem::take(&mut self.when).0.into_iter().map(|map| ("when", template, map));
        for (key, read, conditions) in named.into_iter().chain(when) {
            for (name, condition) in conditions {
                let subject = condition.check().map_err(str::to_owned).and_then(|()| read(&name));
                let subject =
                    subject.map_err(|why| ConfigError::new(why).under(&name).under(key))?;
                if let Subject::Template(template) = &subject {
                    ensure(
                        !template.variables().any(Variable::is_learnt_by_guard),
                        key,
                        "is judged before `user`, `claim:NAME`, `auth:NAME` and `response:NAME` are known",
                    )?;
                    self.check_groups(key, template, None)?;
                }
                self.conditions.push((subject, condition));
                let limit = format!("exceeds the limit of {MAX_CONDITIONS} conditions in a route");
                ensure(self.conditions.len() <= MAX_CONDITIONS, key, &limit)?;
            }
        }
        Ok(())
    }

    fn choose_action(&mut self) -> Result {
        self.redirect
            .iter()
            .try_for_each(Redirect::check)
            .map_err(|error| error.under("redirect"))?;
        let upgrade = self.redirect.take_if(|redirect| redirect.is_to_https());
        let split =
            self.split.take().map(Action::split).transpose().map_err(|e| e.under("split"))?;
        let mut given = [
            ("redirect", self.redirect.take().map(Action::Redirect)),
            ("respond", self.respond.take().map(Action::Respond)),
            ("split", split),
            ("pool", self.pool.take().map(|pool| Action::Proxy(vec![(pool, 1)]))),
        ]
        .into_iter()
        .filter_map(|(key, action)| Some((key, action?)));
        let has_fallback = self.files.as_ref().is_some_and(|files| files.fallback.is_some());
        self.action = match (given.next(), given.next()) {
            (Some((first, _)), Some((second, _))) => {
                let why =
                    format!("would never be used, since `{first}` takes every request; remove one");
                return Err(ConfigError::new(why).under(second));
            }
            (Some((key, action)), None) => {
                ensure(
                    !has_fallback,
                    key,
                    "would never be used, since `files` has a `fallback`; remove one",
                )?;
                action
            }
            _ if self.files.is_some() => Action::default(),
            _ => Action::Redirect(upgrade.clone().ok_or_else(|| {
                ConfigError::new(
                    "needs `pool`, `split`, `redirect`, `respond` or `files`; \
                     if it has one below, take the `-` off that line",
                )
            })?),
        };
        ensure(
            upgrade.is_none() || !self.allow_http,
            "allow_http",
            "contradicts this route's `redirect: https`; remove one",
        )?;
        ensure(
            upgrade.is_none() || !self.internal,
            "internal",
            "cannot go with `redirect: https`, which is for clients; remove one",
        )?;
        self.https_redirect = upgrade;
        Ok(())
    }

    /// Moves `replace_path` into `rewrite`, since the two differ only in how much of the path they replace.
    fn choose_rewrite(&mut self) -> Result {
        let Some(path) = self.replace_path.take() else { return Ok(()) };
        ensure(
            !self.strip_prefix && self.rewrite.is_none(),
            "replace_path",
            "replaces the whole path, so it cannot go with `rewrite` or `strip_prefix`; keep one",
        )?;
        self.rewrite = Some(path);
        self.replaces_path = true;
        Ok(())
    }

    fn check_edits(&self) -> Result {
        let strips = self.strip_prefix;
        ensure(
            !strips || self.rewrite.is_none(),
            "strip_prefix",
            "is `rewrite: /`; keep one of the two",
        )?;
        ensure(
            !strips || self.regex.is_none(),
            "strip_prefix",
            "needs a prefix; after `regex`, write `rewrite: /{1}`",
        )?;
        let of_auth = self.auth.iter().map(|auth| ("auth", &auth.request_headers));
        for (key, edits) in of_auth.chain([("request_headers", &self.request_headers)]) {
            edits.check_for_requests().map_err(|why| ConfigError::new(why).under(key))?;
        }
        let mut copied = self.auth.iter().flat_map(|auth| &auth.copy_headers);
        ensure(
            copied.all(|name| name.1 != http::header::HOST),
            "auth",
            "`copy_headers` cannot take Host",
        )?;
        let is_inverse = matches!(self.rewrite_redirects, RedirectRewrites::Inverse);
        let has_variable = self.rewrite.as_ref().is_some_and(|path| path.0.as_literal().is_none());
        ensure(
            !is_inverse || !has_variable || self.regex.is_some() || self.replaces_path,
            "rewrite_redirects",
            "cannot undo a `rewrite` with variables; write a list, as in `[{from: /a/, to: /b/}]`",
        )?;
        let mut flags = self.rewrite_cookies.iter().flat_map(|rules| &rules.flags);
        ensure(
            flags.all(|rule| rule.name.is_none() || rule.regex.is_none()),
            "rewrite_cookies",
            "an item of `flags` takes `name` or `regex`, not both",
        )?;
        self.replacements().try_for_each(|(key, rule)| {
            ensure(
                rule.from.is_some() != rule.regex.is_some(),
                key,
                "each item takes `from` or `regex`",
            )
        })
    }

    fn check_variables(&self) -> Result {
        self.templates().into_iter().try_for_each(|own| {
            let RouteTemplate { template, key, own_regex, is_of_response } = own;
            let needs_auth =
                template.variables().any(|variable| matches!(variable, Variable::Auth(_)));
            ensure(
                !needs_auth || self.auth.is_some(),
                key,
                "`auth:NAME` needs the route's `auth`",
            )?;
            let needs_jwt = template.variables().any(|own| matches!(own, Variable::Claim(_)));
            ensure(!needs_jwt || self.jwt.is_some(), key, "`claim:NAME` needs the route's `jwt`")?;
            let needs_internal =
                template.variables().any(|own| matches!(own, Variable::Response(_)));
            ensure(
                !needs_internal || self.internal,
                key,
                "`response:NAME` needs `internal: true`",
            )?;
            ensure(
                is_of_response || template.variables().all(|own| *own != Variable::CacheStatus),
                key,
                "`cache_status` is known only in `response_headers`",
            )?;
            self.check_groups(key, template, own_regex)
        })
    }

    fn resolve_target(&mut self) {
        let mut action = std::mem::take(&mut self.action);
        if let Action::Redirect(Redirect { location: Some(location), .. }) = &mut action {
            location.resolve_target(|name| self.has_group(name, None));
        }
        self.action = action;
    }

    fn check_groups(&self, key: &str, template: &Template, own_regex: Option<&Pattern>) -> Result {
        template.variables().try_for_each(|variable| match variable {
            Variable::Group(name) => {
                ensure(self.has_group(name, own_regex), key, &Variable::unknown(name))
            }
            _ => Ok(()),
        })
    }

    /// Numbers are the groups of `own_regex`, or else of the route's `regex`. Names may be those of the
    /// conditions so far as well.
    fn has_group(&self, name: &str, own_regex: Option<&Pattern>) -> bool {
        let mut of_templates = self.conditions.iter().filter_map(|(subject, condition)| {
            condition.regex.as_ref().filter(|_| matches!(subject, Subject::Template(_)))
        });
        own_regex.is_some_and(|regex| regex.has_group(name, true))
            || self.regex.as_ref().is_some_and(|regex| regex.has_group(name, own_regex.is_none()))
            || of_templates.any(|regex| regex.has_group(name, false))
    }
}
