//! Text with variables, as in `/login?next={uri}`.

use std::fmt;

use http::HeaderName;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::shorten;
use crate::values::shapes::{TextOrMap, Verbatim};

/// Text as it is, or `{template: TEXT}` with variables in braces.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(with = "TextOrMap<Verbatim, Marked>", example = &"/")]
pub struct Template(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Literal(String),
    Variable {
        variable: Variable,
        /// Written as `{NAME|raw}`: it is not escaped for a URL, HTML or JSON.
        is_raw: bool,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Variable {
    ClientIp,
    ForwardedFor,
    Scheme,
    Host,
    Port,
    Method,
    Path,
    Query,
    Uri,
    /// The path and query after the route has changed them. Only a redirect's `location` can have it.
    Target,
    RequestId,
    User,
    ClientSubject,
    /// What the cache did, in one word. Only a response's headers can have it.
    CacheStatus,
    /// The seconds until a time of day in UTC, which is given in seconds after midnight.
    SecondsUntil(u32),
    Header(HeaderName),
    Cookie(String),
    Parameter(String),
    /// A header of the answer to `auth`.
    Auth(HeaderName),
    /// A claim of the token that `jwt` has verified.
    Claim(String),
    /// A header of the response that has redirected to an internal route.
    Response(HeaderName),
    /// Of a regex, by number or name.
    Group(String),
}

const NAMES: [(&str, Variable); 13] = [
    ("client_ip", Variable::ClientIp),
    ("forwarded_for", Variable::ForwardedFor),
    ("scheme", Variable::Scheme),
    ("host", Variable::Host),
    ("port", Variable::Port),
    ("method", Variable::Method),
    ("path", Variable::Path),
    ("query", Variable::Query),
    ("uri", Variable::Uri),
    ("request_id", Variable::RequestId),
    ("user", Variable::User),
    ("client_subject", Variable::ClientSubject),
    ("cache_status", Variable::CacheStatus),
];

/// This name is not among `NAMES`, so that a regex's group may have it too.
pub(crate) const TARGET: &str = "target";

/// A value may be as long as a request's head, so this bounds what one template can come to.
const MAX_VARIABLES: usize = 32;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Marked {
    /// Text with variables, such as `{client_ip}`, `{host}`, `{uri}` or `{header:NAME}`.
    #[schemars(example = &"/{host}")]
    template: Verbatim,
}

impl Template {
    /// `{{` is a brace, and so is the `}}` that closes it. So is a `{` before anything but a name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (mut parts, mut literal, mut rest, mut open) = (Vec::new(), String::new(), text, 0);
        while let Some(at) = rest.find(['{', '}']) {
            let (brace, after) = rest[at..].split_at(1);
            literal.push_str(&rest[..at]);
            rest = after;
            if brace == "{" && after.starts_with(|c: char| c.is_alphanumeric() || c == '_') {
                let name;
                (name, rest) =
                    after.split_once('}').ok_or("has a `{` with no `}`; write `{{` for a brace")?;
                parts.extend(
                    (!literal.is_empty()).then(|| Part::Literal(std::mem::take(&mut literal))),
                );
                let (name, is_raw) =
                    name.strip_suffix("|raw").map_or((name, false), |name| (name, true));
                parts.push(Part::Variable { variable: Variable::parse(name)?, is_raw });
                continue;
            }
            if after.starts_with(brace) && (brace == "{" || open > 0) {
                open += if brace == "{" { 1 } else { -1 };
                rest = &after[1..];
            }
            literal.push_str(brace);
        }
        literal.push_str(rest);
        parts.extend((!literal.is_empty()).then_some(Part::Literal(literal)));
        let template = Self(parts);
        if template.variables().count() > MAX_VARIABLES {
            return Err(format!("exceeds the limit of {MAX_VARIABLES} variables"));
        }
        Ok(template)
    }

    /// `None` if it has a variable.
    #[inline]
    pub fn as_literal(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Part::Literal(text)] => Some(text),
            _ => None,
        }
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|part| match part {
            Part::Variable { variable, .. } => Some(variable),
            Part::Literal(_) => None,
        })
    }

    /// Whether, as a URL, it says what the query is.
    pub fn gives_query(&self) -> bool {
        self.literals().any(|text| text.contains('?'))
            || self.variables().any(|v| *v == Variable::Uri)
    }

    pub(crate) fn literals(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Literal(text) => Some(&**text),
            Part::Variable { .. } => None,
        })
    }

    /// Makes `{target}` the variable of that name, unless the route `has_group` that it could name.
    pub(crate) fn resolve_target(&mut self, has_group: impl Fn(&str) -> bool) {
        for part in &mut self.0 {
            if let Part::Variable { variable, .. } = part
                && matches!(variable, Variable::Group(name) if name.eq_ignore_ascii_case(TARGET) && !has_group(name))
            {
                *variable = Variable::Target;
            }
        }
    }

    /// Without white space at either end.
    pub(crate) fn trimmed(mut self) -> Self {
        if let Some(Part::Literal(first)) = self.0.first_mut() {
            *first = first.trim_start().to_owned();
        }
        if let Some(Part::Literal(last)) = self.0.last_mut() {
            last.truncate(last.trim_end().len());
        }
        self
    }

    /// For a URL, or a part of one.
    pub(crate) fn url<'de, D: Deserializer<'de>, T: From<Self>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        Self::deserialize(deserializer)?.checked_as_url().map(T::from).map_err(D::Error::custom)
    }

    fn checked_as_url(self) -> Result<Self, &'static str> {
        let url = self.trimmed();
        let is_encoded = url.literals().flat_map(str::bytes).all(|byte| byte.is_ascii_graphic());
        is_encoded.then_some(url).ok_or("must be percent-encoded, with no spaces")
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match TextOrMap::deserialize(deserializer)? {
            TextOrMap::Text(Verbatim(text)) => Ok(Self(vec![Part::Literal(text)])),
            TextOrMap::Map(Marked { template }) => {
                Self::parse(&template.0).map_err(D::Error::custom)
            }
        }
    }
}

/// A path, which may have variables in braces.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "TextOrMap<String, Marked>", example = &"/")]
pub struct PathTemplate(pub Template);

/// A path holds no braces of its own, so it needs no `template:`.
impl<'de> Deserialize<'de> for PathTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (TextOrMap::Text(text) | TextOrMap::Map(Marked { template: text })) =
            TextOrMap::deserialize(deserializer)?;
        let path = Template::parse(&text.0).map_err(D::Error::custom)?;
        let fault = match path.0.first() {
            Some(Part::Literal(start)) if !start.trim_start().starts_with('/') => {
                "must start with /"
            }
            None => "must start with /",
            _ if path.literals().any(|text| text.contains('#')) => "may hold no `#`; write %23",
            _ => return path.checked_as_url().map(Self).map_err(D::Error::custom),
        };
        Err(D::Error::custom(format!("{fault}, as in /v2 or, after `regex`, /v2/{{1}}")))
    }
}

impl Variable {
    /// Whether the variable has no value until a guard has passed the request, or a backend has redirected it.
    pub fn is_learnt_by_guard(&self) -> bool {
        matches!(self, Self::User | Self::Auth(_) | Self::Claim(_) | Self::Response(_))
    }

    /// Any other name is taken for a group, which the route checks.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let unknown = || Self::unknown(text);
        let Some((kind, name)) = text.split_once(':') else {
            let known = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            return Ok(known.map_or_else(|| Self::Group(text.into()), |(_, known)| known.clone()));
        };
        let name = name.trim();
        match &*kind.to_ascii_lowercase() {
            _ if name.is_empty() => Err(unknown()),
            "header" => name.parse().map(Self::Header).map_err(|_| unknown()),
            "auth" => name.parse().map(Self::Auth).map_err(|_| unknown()),
            "claim" => Ok(Self::Claim(name.into())),
            "response" => name.parse().map(Self::Response).map_err(|_| unknown()),
            "seconds_until" => time_of_day(name)
                .map(Self::SecondsUntil)
                .ok_or_else(|| format!("`{}` is not a time of day, such as 15:30", shorten(name))),
            "cookie" => Ok(Self::Cookie(name.into())),
            "query" => Ok(Self::Parameter(name.into())),
            _ => Err(unknown()),
        }
    }

    pub(crate) fn unknown(name: &str) -> String {
        Self::unknown_among(name, ", or a group of the route's `regex`")
    }

    /// The error for a template that serves all routes, and so can name the groups of none.
    pub(crate) fn unknown_outside_route(name: &str) -> String {
        Self::unknown_among(name, "")
    }

    fn unknown_among(name: &str, other_choices: &str) -> String {
        if name.eq_ignore_ascii_case(TARGET) {
            return "`target` is known only in `redirect.location`".into();
        }
        let names = NAMES.map(|(name, _)| name).join(", ");
        format!(
            "unknown variable `{}`; expected one of: {names}, header:NAME, cookie:NAME, query:NAME, \
             auth:NAME, claim:NAME, response:NAME, seconds_until:HH:MM{other_choices}. Write `{{{{` for a brace",
            shorten(name)
        )
    }
}

/// Reads `HH:MM` or `HH:MM:SS` as seconds after midnight.
fn time_of_day(text: &str) -> Option<u32> {
    let parts: Vec<u32> = text.split(':').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    match parts[..] {
        [hours @ ..24, minutes @ ..60] => Some(hours * 3600 + minutes * 60),
        [hours @ ..24, minutes @ ..60, seconds @ ..60] => {
            Some(hours * 3600 + minutes * 60 + seconds)
        }
        _ => None,
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Parameter(name) => write!(f, "query:{name}"),
            Self::Auth(name) => write!(f, "auth:{name}"),
            Self::Claim(name) => write!(f, "claim:{name}"),
            Self::Response(name) => write!(f, "response:{name}"),
            Self::SecondsUntil(time) => {
                write!(f, "seconds_until:{:02}:{:02}:{:02}", time / 3600, time / 60 % 60, time % 60)
            }
            Self::Group(name) => f.write_str(name),
            Self::Target => f.write_str(TARGET),
            _ => NAMES.iter().filter(|row| row.1 == *self).try_for_each(|row| f.write_str(row.0)),
        }
    }
}

/// For people: braces in the literal parts are not doubled.
impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Literal(text) => f.write_str(text),
            Part::Variable { variable, .. } => write!(f, "{{{variable}}}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_are_variables_only_around_a_name() {
        for (text, literals, variables) in [
            ("/a/{1}?b={URI|raw}", "/a/|?b=", "1 uri"),
            (r#"{"a": {"id": "{request_id}"}}"#, r#"{"a": {"id": "|"}}"#, "request_id"),
            ("p{{color:red}} { x }", "p{color:red} { x }", ""),
            ("{{{header:X-A}}}", "{|}", "header:x-a"),
        ] {
            let template = Template::parse(text).unwrap();
            assert_eq!(template.literals().collect::<Vec<_>>().join("|"), literals);
            let found: Vec<_> = template.variables().map(Variable::to_string).collect();
            assert_eq!(found.join(" "), variables);
        }
        for text in ["{uri", "{header:}", "{header:a b}", "{env:HOME}", &"{uri}".repeat(33)] {
            assert!(Template::parse(text).is_err(), "{text}");
        }
    }
}
