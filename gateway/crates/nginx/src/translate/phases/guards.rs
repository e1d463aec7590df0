//! A location's access rules, and the subrequests of `auth_request` and `mirror`.

use anyhow::Result;

use super::Phases;
use crate::model::access;
use crate::model::handler::{Action, Handler, NewTarget};
use crate::model::requests::Requests;
use crate::model::value::Value;
use crate::model::variables::names_in;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::translate::address_rules;
use crate::yaml::Map;

/// The route's keys, or the directive for which the route must be closed.
type Guards<'a> = Result<Result<Map, &'a Directive>>;

fn close<'a>(guard: &'a Directive, why: &str) -> Guards<'a> {
    Action::closed(guard, Loss::Access, why);
    Ok(Err(guard))
}

const UNLIKE_VERIFICATION: &str = "carries over only as `on` or `optional`, with no OCSP, and with the \
                                   same CAs and `ssl_crl` in every server on its port";

impl<'a> Phases<'_, 'a> {
    /// `requests` gain the variables that the guards give.
    pub(super) fn guards(&self, scope: &Scope<'a>, requests: &mut Requests) -> Guards<'a> {
        if requests.is_side_trip {
            self.side_trip_rules.replace(access::rules(scope));
            return Ok(Ok(Map::default()));
        }
        let mut foreign = access::foreign_guards(scope);
        if !requests.arrival.is_tls || requests.arrival.needs_certificate.is_some() {
            foreign
                .extract_if(.., |guard| guard.name == "ssl_verify_client")
                .for_each(|guard| _ = guard.read());
        }
        if let Some(closed) = foreign
            .into_iter()
            .map(|guard| match &*guard.name {
                "ssl_verify_client" => close(guard, UNLIKE_VERIFICATION),
                _ => close(guard, "has no equivalent"),
            })
            .reduce(|first, _| first)
        {
            return closed;
        }
        let mut kinds = vec![address_rules::read(scope, self.context)?];
        let is_on = |guard: &&Directive| guard.first() != "off";
        let realm = |basic: &'a Directive| {
            let realm = self.context.definitions.expand(basic.first(), requests);
            let realm = realm.and_then(|realm| requests.known(&realm).as_text().map(str::to_owned));
            if realm.is_none() {
                basic.remark(
                    Loss::Access,
                    "has a variable with no equivalent, so it is never `off`",
                );
            }
            (basic, realm.unwrap_or("Restricted".into()))
        };
        if let Some((basic, realm)) =
            scope.one("auth_basic").map(realm).filter(|(_, realm)| realm != "off")
        {
            basic.only()?;
            let file = scope.one("auth_basic_user_file").filter(|file| !file.first().contains('$'));
            let Some(file) = file else {
                return close(basic, "has no fixed `auth_basic_user_file`");
            };
            let realm = realm.replace(|c: char| c.is_control() || "\"\\".contains(c), "");
            kinds.push(
                Map::default()
                    .with("basic_auth", self.context.files.users(file)?.with("realm", realm)),
            );
            requests.variables.insert("remote_user".into(), Some(Value::variable("user")));
        }
        if let Some(auth) = scope.one("auth_request").filter(is_on) {
            match self.auth(auth, scope, requests)? {
                Ok(keys) => kinds.push(keys),
                closed => return Ok(closed),
            }
        }
        kinds.retain(|kind| !kind.is_empty());
        if let Some(satisfy) =
            scope.one("satisfy").filter(|satisfy| satisfy.first() == "any" && kinds.len() > 1)
        {
            satisfy.remark(Loss::Access, "has no equivalent, so a request must pass every rule");
        }
        Ok(Ok(kinds.into_iter().fold(Map::default(), Map::and)))
    }

    fn auth(&self, auth: &'a Directive, scope: &Scope<'a>, requests: &mut Requests) -> Guards<'a> {
        let proxy = match self.side_trip(auth, auth.only()?, requests)? {
            Some((Handler { action: Action::Proxy(proxy), files, .. }, 0)) => {
                if files.is_some() {
                    let text = "always asks the service, even if `try_files` would find a file";
                    auth.remark(Loss::Changed, text);
                }
                proxy
            }
            Some((
                Handler { action: Action::Respond { status: 200..300, .. }, files: None, .. },
                0,
            )) => return Ok(Ok(Map::default())),
            _ => return close(auth, "does not always lead to one `proxy_pass`"),
        };
        let path = match proxy.target {
            NewTarget::Whole(path) => path.url_template().trim_end_matches('?').to_owned(),
            _ => "{uri}".into(),
        };
        for assignment in scope.all("auth_request_set") {
            let [name, text] = &assignment.args[..] else {
                return Err(assignment.invalid("takes a variable and a value"));
            };
            let mut answered = requests.clone();
            answered.variables.extend(names_in(text).filter_map(|name| {
                let header = name.strip_prefix("upstream_http_")?.replace('_', "-");
                Some((name, Some(Value::variable(format!("auth:{header}")))))
            }));
            let value = self.context.definitions.expand(text, &answered);
            requests.variables.extend(names_in(name).map(|name| (name, value.clone())));
        }
        let copies_cookies =
            scope.peek("add_header").iter().filter_map(|header| header.args.get(1)).any(|text| {
                self.context
                    .definitions
                    .expand(text, requests)
                    .is_some_and(|value| value.is("auth:set-cookie"))
            });
        auth.remark(
            Loss::Changed,
            "never sends the service a body, and passes on its 429 or redirect in place of a 500",
        );
        let keys = (Map::default().with("pool", proxy.pool).with("path", path))
            .with("sign_in", self.sign_in(scope, requests)?.map(|url| url.to_url_yaml()))
            .with("copy_cookies", (!copies_cookies).then_some(false))
            .with("copy_body", Some(false))
            .with("request_headers", proxy.request_headers);
        Ok(Ok(Map::default().with("auth", keys)))
    }

    pub(super) fn mirror(&self, scope: &Scope<'a>, requests: &Requests) -> Result<Option<Map>> {
        let mut found = None;
        for mirror in scope
            .all("mirror")
            .into_iter()
            .filter(|mirror| mirror.first() != "off" && !requests.is_side_trip)
        {
            match self
                .side_trip(mirror, mirror.only()?, requests)?
                .map(|(handler, _)| handler.action)
            {
                Some(Action::Proxy(proxy)) if found.is_none() => {
                    mirror.remark(
                        Loss::Changed,
                        "sends the very request that the backend gets, up to 1 MiB",
                    );
                    found = Some(Map::default().with("pool", proxy.pool));
                }
                _ => mirror.remark(Loss::Dropped, "is not the first, or leads to no `proxy_pass`"),
            }
        }
        Ok(found)
    }
}
