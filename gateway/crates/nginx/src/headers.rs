//! `proxy_set_header`, `add_header` and `proxy_hide_header`.

use anyhow::Result;
use http::{HeaderName, HeaderValue};

use crate::directive::{Directive, Loss};
use crate::scope::Scope;
use crate::target::Target;
use crate::values::{variable_suffix, without_braces};
use crate::yaml::Map;

/// The gateway sets these itself, WebSockets included, and a route may not.
const FRAMING: [&str; 4] = ["connection", "content-length", "transfer-encoding", "upgrade"];

/// Of one kind in a block. Every route under the block repeats them.
const MAX_HEADERS: usize = 256;

#[derive(Default)]
struct Edits<'a> {
    set: Vec<(&'a str, String)>,
    remove: Vec<&'a str>,
}

pub fn for_requests(target: &Target<'_>, scope: &Scope<'_>) -> Result<Map> {
    let mut edits = Edits::default();
    let mut host = Some(target.host().to_owned());
    for directive in in_force(scope, &target.setting("set_header"))? {
        let [name, value] = &directive.args[..] else {
            return Err(directive.invalid("takes a name and a value; is a `;` missing?"));
        };
        let value = without_braces(value);
        let value = if value == "$proxy_host" { target.host() } else { &value };
        let lower = name.to_ascii_lowercase();
        let is_passed_on = variable_suffix(value, "$http_") == Some(&*lower.replace('-', "_"));
        match (&*lower, value) {
            ("connection" | "upgrade", _)
            | ("x-forwarded-for", "$proxy_add_x_forwarded_for" | "$remote_addr")
            | ("x-forwarded-proto", "$scheme")
            | ("x-forwarded-host", "$host" | "$http_host")
            | ("x-request-id", "$request_id") => {}
            ("host", "$host" | "$http_host") => host = None,
            ("host", _) if is_host(value) => host = Some(value.to_owned()),
            ("host", _) => {
                directive.remark(Loss::Changed, "becomes the client's own Host");
                host = None;
            }
            ("x-forwarded-for" | "x-forwarded-proto" | "x-forwarded-host", _)
                if value.contains('$') =>
            {
                directive.remark(Loss::Changed, "gets the gateway's own value");
            }
            _ if !is_editable(directive, name, value) => {}
            _ if is_passed_on && !lower.starts_with("x-forwarded-") => {}
            (_, "") => edits.remove.push(name),
            _ if value.contains('$') => {
                // The backend trusts this header, which nginx never let a client choose.
                edits.remove.push(name);
                let instead = if value == "$remote_addr" { "; use X-Forwarded-For" } else { "" };
                let text = format!("needs a variable, so the header is removed{instead}");
                directive.remark(Loss::Dropped, text);
            }
            _ => edits.add(directive, name, value),
        }
    }
    edits.set.splice(..0, host.filter(|host| is_host(host)).map(|host| ("Host", host)));
    Ok(edits.into_yaml())
}

/// `target` is `None` for a redirect.
pub fn for_responses(target: Option<&Target<'_>>, scope: &Scope<'_>) -> Result<Map> {
    let mut edits = Edits::default();
    let hidden = target.map(|target| in_force(scope, &target.setting("hide_header")));
    for directive in hidden.transpose()?.unwrap_or_default() {
        if is_editable(directive, directive.only()?, "") {
            edits.remove.push(directive.first());
        }
    }
    for directive in in_force(scope, "add_header")? {
        let ([name, value] | [name, value, "always"]) = directive.words()[..] else {
            return Err(directive.invalid("takes a name and a value; is a `;` missing?"));
        };
        if value.contains('$') {
            directive.remark(Loss::Dropped, "needs a variable");
        } else if name.eq_ignore_ascii_case("set-cookie") {
            directive.remark(Loss::Dropped, "would replace the backend's cookies");
        } else if !value.is_empty() && is_editable(directive, name, value) {
            edits.add(directive, name, value);
        }
    }
    Ok(edits.into_yaml())
}

fn in_force<'a>(scope: &Scope<'a>, name: &str) -> Result<Vec<&'a Directive>> {
    let all = scope.all(name);
    match all.get(MAX_HEADERS) {
        Some(excess) => {
            Err(excess.invalid(format!("exceeds the limit of {MAX_HEADERS} in a block")))
        }
        None => Ok(all),
    }
}

pub fn is_host(text: &str) -> bool {
    !text.contains(['@', '$']) && text.parse::<http::uri::Authority>().is_ok()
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

impl<'a> Edits<'a> {
    fn add(&mut self, directive: &Directive, name: &'a str, value: &str) {
        match self.set.iter_mut().find(|(earlier, _)| earlier.eq_ignore_ascii_case(name)) {
            Some((_, values)) => {
                directive.remark(Loss::Changed, "is joined to the earlier one with a comma");
                values.extend([", ", value]);
            }
            None => self.set.push((name, value.to_owned())),
        }
    }

    fn into_yaml(self) -> Map {
        let set = self.set.into_iter().fold(Map::default(), |set, (name, v)| set.with(name, v));
        Map::default().with("set", set).with("remove", self.remove)
    }
}
