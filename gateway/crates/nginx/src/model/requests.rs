//! A class of requests on its way through a server, and how a test divides it.
//!
//! The importer runs nginx's own procedure on such classes. Where the outcome depends on the request, the
//! class is divided: the part that passes gains a condition and goes first, and the rest goes on as it was.
//! So the result is a list in which the first match wins.

use std::collections::HashMap;
use std::rc::Rc;

use regex::escape;

use crate::model::condition::{Check, Condition};
use crate::model::value::{Value, encoded_path};
use crate::parse::pcre::Regex;
use crate::parse::values::Size;
use crate::yaml::Map;

/// How many failed tests a class remembers, to leave out routes that they rule out.
const REMEMBERED: usize = 32;

#[derive(Clone, PartialEq)]
pub enum Test {
    Equals(String),
    EqualsInAnyCase(String),
    StartsWith(String),
    Matches(Rc<Regex>),
}

/// What a route asks of a request. Paths are decoded.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Matcher {
    pub exact: Option<String>,
    /// Empty for any path.
    pub starts_with: String,
    pub regex: Option<String>,
    pub methods: Vec<String>,
    pub when: Vec<Condition>,
}

/// What is the same for all the requests of one listener and host.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Arrival {
    pub is_tls: bool,
    /// Set if the listener verifies clients' certificates: whether they must show one.
    pub needs_certificate: Option<bool>,
    pub port: u16,
    /// The gateway then believes some clients' X-Forwarded-Proto, which nginx never does.
    pub has_trusted_proxies: bool,
    pub host: Option<String>,
}

#[derive(Clone)]
pub struct Requests {
    pub arrival: Rc<Arrival>,
    pub matcher: Matcher,
    /// nginx's `$uri` and `$args`.
    pub uri: Value,
    pub args: Value,
    /// The backend can be sent the very target that the client sent.
    pub is_target_intact: bool,
    /// After `break`, the URI in `proxy_pass` is ignored.
    pub has_left_location: bool,
    pub is_internal: bool,
    /// The lowest `client_max_body_size` of the locations that searches have found. nginx checks it at each
    /// of those, but not at a named location.
    pub body_limit: Option<Size>,
    /// Only the outcome of a subrequest or an error page is wanted, not its own error pages.
    pub is_side_trip: bool,
    /// How often the search for a location has begun anew, and how often with a path that is not fixed.
    pub restarts: (u8, u8),
    /// `None` for a value that cannot be known.
    pub variables: HashMap<String, Option<Value>>,
    /// `$1` and so on.
    pub captures: Vec<Value>,
    judged: Vec<(Value, Test, bool)>,
    named_groups: usize,
}

impl Arrival {
    pub fn scheme(&self) -> &'static str {
        if self.is_tls { "https" } else { "http" }
    }
}

impl Requests {
    pub fn all(arrival: Rc<Arrival>) -> Self {
        Self {
            arrival,
            matcher: Matcher::default(),
            uri: Value::variable("path"),
            args: Value::variable("query"),
            is_target_intact: true,
            has_left_location: false,
            is_internal: false,
            body_limit: None,
            is_side_trip: false,
            restarts: (0, 0),
            variables: HashMap::new(),
            captures: Vec::new(),
            judged: Vec::new(),
            named_groups: 0,
        }
    }

    /// `value` with all that is the same for the whole class filled in.
    pub fn known(&self, value: &Value) -> Value {
        value.with(|name| match name {
            "scheme" => Some(self.arrival.scheme().into()),
            "port" => Some(self.arrival.port.to_string()),
            "host" => self.arrival.host.clone(),
            "path" => self.matcher.exact.clone(),
            _ => None,
        })
    }

    /// The part for which the test gives `wanted`, if any, and whether any other requests are left. Those
    /// are `self` from then on.
    pub fn divide(&mut self, value: &Value, test: &Test, wanted: bool) -> (Option<Self>, bool) {
        let value = self.known(value);
        let verdict = self.verdict(&value, test);
        let mut part = (verdict != Some(!wanted)).then(|| self.clone());
        if let Some(part) = &mut part {
            if verdict.is_none() {
                part.require(&value, test, wanted);
            }
            match (test, value.as_text()) {
                (Test::Matches(regex), Some(text)) if wanted => part.capture_in(text, regex),
                _ => {}
            }
        }
        if verdict.is_none() {
            self.remember(value, test, !wanted);
        }
        (part, verdict != Some(wanted))
    }

    fn remember(&mut self, value: Value, test: &Test, passes: bool) {
        if self.judged.len() == REMEMBERED {
            self.judged.remove(0);
        }
        self.judged.push((value, test.clone(), passes));
    }

    /// `None` if it depends on the request.
    fn verdict(&self, value: &Value, test: &Test) -> Option<bool> {
        if let Some(text) = value.as_text() {
            return Some(match test {
                Test::Equals(other) => text == other,
                Test::EqualsInAnyCase(other) => text.eq_ignore_ascii_case(other),
                Test::StartsWith(start) => text.starts_with(start),
                Test::Matches(regex) => {
                    let is_excluded =
                        regex.excluded.iter().any(|other| other.0.is_match(text.as_bytes()));
                    regex.compiled.0.is_match(text.as_bytes()) && !is_excluded
                }
            });
        }
        let head = match &*self.matcher.starts_with {
            _ if !value.is("path") => value.head(),
            "" => "/",
            start => start,
        };
        let is_at_odds = |start: &str| !start.starts_with(head) && !head.starts_with(start);
        let mut earlier = self.judged.iter().filter(|(own, ..)| own == value);
        match test {
            Test::Equals(text) if !text.starts_with(head) => Some(false),
            Test::StartsWith(start) if head.starts_with(start) => Some(true),
            Test::StartsWith(start) if is_at_odds(start) => Some(false),
            Test::Matches(regex) if is_at_odds(&regex.start) => Some(false),
            Test::Matches(regex)
                if matches!(regex.compiled.0.as_str(), "" | "^" | ".*" | "^.*" | "^.*$")
                    && regex.excluded.is_none() =>
            {
                Some(true)
            }
            // A regex that passed is asked again, for its groups.
            _ => earlier.find_map(|(_, own, passes)| match (own, test) {
                (Test::Matches(regex), _) if *passes && !regex.names.is_empty() => None,
                (Test::Equals(one), Test::Equals(other)) if *passes => Some(one == other),
                _ => (own == test).then_some(*passes),
            }),
        }
    }

    fn require(&mut self, value: &Value, test: &Test, wanted: bool) {
        self.remember(value.clone(), test, wanted);
        let has_free_path = wanted && value.is("path") && self.matcher.regex.is_none();
        // The gateway leaves such a path as it is, so the client's target tells what the path is.
        let is_plain = |path: &str| {
            let is_usual = |c: char| c.is_ascii_alphanumeric() || "/-_.".contains(c);
            path.starts_with('/')
                && path.chars().all(is_usual)
                && !path.contains("//")
                && !path.split('/').any(|segment| matches!(segment, "." | ".."))
        };
        if let Test::Equals(target) = test
            && wanted
            && value.is("uri")
            && is_plain(target)
            && self.matcher.regex.is_none()
            && self.matcher.exact.is_none()
            && target.starts_with(&self.matcher.starts_with)
        {
            self.matcher.exact = Some(target.clone());
        }
        let check = match test {
            Test::Equals(path) if has_free_path => return self.matcher.exact = Some(path.clone()),
            Test::StartsWith(start) if wanted && value.is("path") => {
                return self.matcher.starts_with = start.clone();
            }
            Test::Equals(text) => Check::Equals(text.clone()),
            Test::EqualsInAnyCase(text) => Check::EqualsInAnyCase(text.clone()),
            Test::StartsWith(start) => Check::regex(&format!("^{}", escape(start))),
            Test::Matches(regex) if !wanted => Check::regex(regex.compiled.0.as_str()),
            Test::Matches(regex) => {
                if let Some(excluded) = &regex.excluded {
                    self.add_condition(value, Check::regex(excluded.0.as_str()), false);
                }
                let (prefix, first) =
                    if has_free_path { ("", 1) } else { ("g", self.named_groups + 1) };
                let groups = (first..first + regex.names.len())
                    .map(|n| Value::variable(format!("{prefix}{n}")));
                self.set_captures(regex, groups.collect());
                if has_free_path {
                    return self.matcher.regex = Some(regex.compiled.to_string());
                }
                self.named_groups += regex.names.len();
                Check::Regex { plain: regex.compiled.to_string(), named: regex.with_names(first) }
            }
        };
        self.add_condition(value, check, wanted);
    }

    fn add_condition(&mut self, value: &Value, check: Check, wanted: bool) {
        let subject = if value.is_made_of_path() { value.encoded() } else { value.clone() };
        let subject = subject.text_template();
        self.matcher.when.push(Condition { subject, check, is_negated: !wanted });
    }

    /// Whether `part` has the path, the query and the restrictions that these requests have.
    pub fn has_target_of(&self, part: &Self) -> bool {
        (&self.uri, &self.args) == (&part.uri, &part.args)
            && self.is_target_intact == part.is_target_intact
            && self.has_left_location == part.has_left_location
            && self.is_internal == part.is_internal
    }

    /// Takes back a `part` that was divided off, and forgets what held only without it.
    pub fn rejoin(&mut self, part: &Self) {
        self.judged.retain(|known| part.judged.contains(known));
    }

    fn capture_in(&mut self, text: &str, regex: &Regex) {
        let groups = regex.compiled.0.captures(text.as_bytes());
        let groups = groups.iter().flat_map(|groups| groups.iter().skip(1));
        let texts = groups
            .map(|group| String::from_utf8_lossy(group.map_or(b"", |group| group.as_bytes())));
        self.set_captures(regex, texts.map(Value::text).collect());
    }

    fn set_captures(&mut self, regex: &Regex, groups: Vec<Value>) {
        for (name, group) in regex.names.iter().zip(&groups) {
            self.variables.extend(name.clone().map(|name| (name, Some(group.clone()))));
        }
        self.captures = groups;
    }

    /// Whether the route's own prefix is `prefix`, so that `rewrite` can replace it.
    pub fn is_matched_by(&self, prefix: &str) -> bool {
        let Matcher { exact, regex, starts_with, .. } = &self.matcher;
        self.uri.is("path")
            && exact.is_none()
            && regex.is_none()
            && (starts_with == prefix || starts_with.is_empty() && prefix == "/")
    }

    /// What follows `prefix` in `$uri`, which starts with it.
    pub fn uri_after(&mut self, prefix: &str) -> Option<Value> {
        let uri = self.known(&self.uri);
        if uri.head().starts_with(prefix) {
            return Some(uri.skip(prefix.len()));
        }
        let (regex, captures) =
            (Regex::translate(&format!("^{}(.*)", escape(prefix)), false)?, self.captures.clone());
        self.require(&uri, &Test::Matches(regex.into()), true);
        std::mem::replace(&mut self.captures, captures).pop()
    }
}

impl Matcher {
    /// Whether it asks all that `wide` does.
    pub fn is_within(&self, wide: &Self) -> bool {
        (wide.exact.is_none() || self.exact == wide.exact)
            && (wide.regex.is_none() || self.regex == wide.regex)
            && self.starts_with.starts_with(&wide.starts_with)
            && self.when.starts_with(&wide.when)
            && (wide.methods.is_empty() || wide.methods == self.methods)
    }

    pub fn to_yaml(&self) -> Map {
        let starts_with =
            Some(&self.starts_with).filter(|start| !start.is_empty() && self.exact.is_none());
        Map::default()
            .with("exact", self.exact.as_deref().map(encoded_path))
            .with("starts_with", starts_with.map(|start| encoded_path(start)))
            .with("regex", self.regex.as_deref())
            .with("methods", self.methods.clone())
            .with("when", Vec::from_iter(self.when.iter().map(Condition::to_yaml)))
    }
}
