//! `proxy_set_header`, `add_header`, `expires` and `proxy_hide_header`.

use std::borrow::Cow;

use anyhow::Result;
use http::{HeaderName, HeaderValue};

use crate::model::requests::Requests;
use crate::model::target::Target;
use crate::model::value::Value;
use crate::model::variables::names_in;
use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::parse::values::{is_host, milliseconds};
use crate::translate::charset;
use crate::translate::context::Context;
use crate::yaml::{Map, Yaml};

/// The gateway sets these itself, WebSockets included, and a route may not.
const FRAMING: [&str; 4] = ["connection", "content-length", "transfer-encoding", "upgrade"];
/// nginx keeps these of a backend's from the client, unless `proxy_pass_header` names them.
const HIDDEN: [&str; 6] = [
    "Server",
    "X-Accel-Buffering",
    "X-Accel-Charset",
    "X-Accel-Expires",
    "X-Accel-Limit-Rate",
    "X-Accel-Redirect",
];
/// Starts of the names of response headers that protect users or their cookies.
const PROTECTIVE: &str = "cache-control clear-site-data content-disposition content-security-policy cross-origin- \
    permissions-policy referrer-policy set-cookie strict-transport-security x-content-type-options x-frame-options";
/// Those that `add_header` without `always`, and `expires`, apply to.
const STATUSES: [&str; 7] = ["200", "201", "204", "206", "301-304", "307", "308"];
/// A variable that has an equivalent only in a response's headers.
const CACHE_STATUS: &str = "upstream_cache_status";
/// Of one kind in a block. Every route under the block repeats them.
const MAX_HEADERS: usize = 256;

#[derive(Default)]
struct Edits<'a> {
    set: Vec<(&'a str, Value)>,
    add: Vec<(&'a str, Value)>,
    remove: Vec<&'a str>,
}

/// The values of the header directives in force, whose maps must be resolved first.
pub fn texts<'a>(scope: &Scope<'a>, directive: &str) -> Vec<&'a str> {
    let is_framing =
        |header: &Directive| FRAMING.iter().any(|name| name.eq_ignore_ascii_case(header.first()));
    let edited =
        scope.peek(directive).iter().take(MAX_HEADERS).filter(|header| !is_framing(header));
    edited.filter_map(|header| Some(&**header.args.get(1)?)).collect()
}

pub fn for_requests(
    target: &Target<'_>,
    scope: &Scope<'_>,
    requests: &Requests,
    context: &Context<'_>,
) -> Result<Map> {
    let (mut edits, mut host) = (Edits::default(), Some(Value::text(target.host())));
    let passes_headers = target.is_grpc || scope.is_on_by_default("proxy_pass_request_headers")?;
    if !passes_headers {
        edits.remove.push("*");
    }
    for directive in in_force(scope, &target.setting("set_header"), context)? {
        let [name, text] = &directive.args[..] else {
            return Err(directive.invalid("takes a name and a value; is a `;` missing?"));
        };
        let lower = name.to_ascii_lowercase();
        let is_left_to_the_gateway = matches!(&*lower, "connection" | "upgrade")
            || lower == "content-length" && text.is_empty();
        if is_left_to_the_gateway || !is_editable(directive, name, text) {
            continue;
        }
        let Some(value) = context.definitions.expand(text, requests) else {
            if lower == "host" {
                directive.remark(
                    Loss::Routing,
                    "needs a variable with no equivalent, so the client's Host is sent",
                );
                host = None;
            } else {
                // The backend trusts this header, which nginx never let a client choose.
                directive.remark(
                    Loss::Dropped,
                    "needs a variable with no equivalent, so the header is removed",
                );
                edits.remove.push(name);
            }
            continue;
        };
        match &*lower {
            "host" => host = Some(value).filter(|value| !value.is("header:host")),
            _ if passes_headers && is_default(&lower, &value, requests) => {}
            _ if value.size() == 0 => edits.remove.push(name),
            _ if edits.set.iter().any(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) => {
                edits.add.push((name, value))
            }
            _ => edits.set.push((name, value)),
        }
    }
    edits.set.splice(
        ..0,
        host.filter(|host| host.as_text().is_none_or(is_host)).map(|host| ("Host", host)),
    );
    Ok(edits.into_yaml())
}

/// Whether the gateway sends that very value anyway.
fn is_default(name: &str, value: &Value, requests: &Requests) -> bool {
    let own = match name {
        "x-request-id" => "request_id",
        "x-forwarded-for" => "client_ip",
        "x-forwarded-proto" => "scheme",
        "x-forwarded-host" => "header:host",
        // Any other may carry an identity to the pool, and is then passed on only where a route says so.
        "authorization" | "cookie" => return value.is(&format!("header:{name}")),
        _ => return false,
    };
    value.is(own) && !requests.arrival.has_trusted_proxies
}

/// The blocks of `response_headers`. `target` is `None` where no backend answers.
pub fn for_responses(
    target: Option<&Target<'_>>,
    scope: &Scope<'_>,
    requests: &Requests,
    context: &Context<'_>,
) -> Result<Vec<Map>> {
    let (mut always, mut usual) = (Edits::default(), Edits::default());
    if let Some(target) = target {
        always.remove.extend(HIDDEN);
        for directive in in_force(scope, &target.setting("hide_header"), context)? {
            always
                .remove
                .extend(is_editable(directive, directive.only()?, "").then_some(directive.first()));
        }
        for passed in in_force(scope, &target.setting("pass_header"), context)? {
            always.remove.retain(|name| !name.eq_ignore_ascii_case(passed.first()));
        }
    }
    usual.set.extend(expiry(scope)?.map(|value| ("Cache-Control", value)));
    let mut answered = Cow::Borrowed(requests);
    if texts(scope, "add_header").into_iter().flat_map(names_in).any(|name| name == CACHE_STATUS) {
        let value =
            if target.is_some() { Value::variable("cache_status") } else { Value::default() };
        answered.to_mut().variables.insert(CACHE_STATUS.into(), Some(value));
    }
    // With no backend of its own, an internal location still sees the headers of the response that named it.
    if requests.is_internal && target.is_none() {
        for name in texts(scope, "add_header").into_iter().flat_map(names_in) {
            if let Some(header) = name.strip_prefix("upstream_http_") {
                let value = Value::variable(format!("response:{}", header.replace('_', "-")));
                answered.to_mut().variables.insert(name, Some(value));
            }
        }
    }
    for directive in in_force(scope, "add_header", context)? {
        let (name, text, edits) = match directive.words()[..] {
            [name, text] => (name, text, &mut usual),
            [name, text, "always"] => (name, text, &mut always),
            _ => return Err(directive.invalid("takes a name and a value; is a `;` missing?")),
        };
        match context.definitions.expand(text, &answered) {
            None => directive.remark(loss_of(name), "needs a variable with no equivalent"),
            // `auth` passes its cookies on by itself, each on a line of its own.
            Some(value)
                if value.size() == 0
                    || value.is("auth:set-cookie")
                    || !is_editable(directive, name, text) => {}
            Some(value) if is_single(name, target.is_some()) => {
                edits.set.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(name));
                edits.set.push((name, value));
            }
            Some(value) => edits.add.push((name, value)),
        }
    }
    let usual = Some(usual.into_yaml()).filter(|edits| !edits.is_empty());
    let statuses = STATUSES.map(|status| Yaml::Scalar(status.into())).to_vec();
    let usual = usual.map(|edits| edits.with("statuses", statuses));
    // `expires` replaces, and so must come before what `always` adds, but after the backend's headers are hidden.
    let blocks = if scope.peek("expires").is_empty() {
        [Some(always.into_yaml()), usual, None]
    } else {
        let hidden = Edits { remove: std::mem::take(&mut always.remove), ..Edits::default() };
        [Some(hidden.into_yaml()), usual, Some(always.into_yaml())]
    };
    let charset = charset::read(scope, target.is_none());
    Ok(blocks.into_iter().chain([charset]).flatten().filter(|block| !block.is_empty()).collect())
}

/// What the `blocks` of [`for_responses`] add to a refusal, which is what `always` has asked for.
pub fn on_refusals(blocks: &[Map]) -> Vec<Map> {
    let always = blocks.iter().filter(|block| block.get("statuses").is_none());
    let added = always.map(|block| block.filtered(|key| key != "remove"));
    added.filter(|block| !block.is_empty()).collect()
}

/// What it means to lose the response header `name`.
fn loss_of(name: &str) -> Loss {
    let name = name.to_ascii_lowercase();
    let protects = PROTECTIVE.split(' ').any(|start| name.starts_with(start));
    if protects { Loss::Access } else { Loss::Dropped }
}

/// nginx replaces the validators. A second type on an answer of its own is meant to replace the first.
fn is_single(name: &str, is_proxied: bool) -> bool {
    let is = |other: &str| name.eq_ignore_ascii_case(other);
    is("etag") || is("last-modified") || is("content-type") && !is_proxied
}

/// The `Cache-Control` that `expires` gives.
fn expiry(scope: &Scope<'_>) -> Result<Option<Value>> {
    let Some(expires) = scope.one("expires") else { return Ok(None) };
    let seconds = match expires.words()[..] {
        ["off"] => return Ok(None),
        ["max"] => Some(315_360_000),
        [time] if time == "epoch" || time.starts_with('-') => None,
        [time] if time.starts_with('@') && !time.contains('$') => {
            let time = milliseconds(expires, &time[1..])? / 1_000;
            let (hours, minutes, seconds) = (time / 3600 % 24, time / 60 % 60, time % 60);
            let wait =
                Value::variable(format!("seconds_until:{hours:02}:{minutes:02}:{seconds:02}"));
            let text =
                "sets Cache-Control, but no Expires, and its time of day is UTC, not local time";
            expires.remark(Loss::Changed, text);
            return Ok(Some(Value::text("max-age=").and(&wait)));
        }
        [time] if !time.contains('$') => {
            Some(milliseconds(expires, time.trim_start_matches('+'))? / 1_000)
        }
        _ => {
            expires.remark(Loss::Dropped, "has a variable, or counts from a file's last change");
            return Ok(None);
        }
    };
    expires.remark(Loss::Changed, "sets Cache-Control, but no Expires");
    Ok(Some(Value::text(seconds.map_or("no-cache".into(), |seconds| format!("max-age={seconds}")))))
}

fn in_force<'a>(
    scope: &Scope<'a>,
    name: &str,
    context: &Context<'_>,
) -> Result<Vec<&'a Directive>> {
    let all = scope.all(name);
    all.first().map_or(Ok(()), |first| context.spend(all.len(), first))?;
    match all.get(MAX_HEADERS) {
        Some(excess) => {
            Err(excess.invalid(format!("exceeds the limit of {MAX_HEADERS} in a block")))
        }
        None => Ok(all),
    }
}

/// Says why not, if not.
fn is_editable(directive: &Directive, name: &str, value: &str) -> bool {
    let fault = match (name.parse::<HeaderName>(), value.parse::<HeaderValue>()) {
        (Ok(name), _) if FRAMING.contains(&name.as_str()) => "frames the message",
        (Ok(_), Ok(_)) => return true,
        (Err(_), _) => "is not a header's name",
        (_, Err(_)) => "holds a line break or control character",
    };
    directive.remark(Loss::Dropped, fault);
    false
}

impl Edits<'_> {
    fn into_yaml(self) -> Map {
        let set = self
            .set
            .iter()
            .fold(Map::default(), |set, (name, value)| set.with(name, value.to_yaml(false)));
        let mut add = Map::default();
        for (index, (name, _)) in self.add.iter().enumerate() {
            let is_same = |(other, _): &&(&str, Value)| other.eq_ignore_ascii_case(name);
            if !self.add[..index].iter().any(|earlier| is_same(&earlier)) {
                let mut values: Vec<_> = self
                    .add
                    .iter()
                    .filter(is_same)
                    .map(|(_, value)| value.to_yaml(false))
                    .collect();
                add = add
                    .with(name, if values.len() == 1 { values.remove(0) } else { values.into() });
            }
        }
        Map::default().with("set", set).with("add", add).with("remove", self.remove)
    }
}
