//! The order in which the routes of a host are tried.

use std::cmp::Reverse;

use super::RouteConfig;
use crate::route::condition::Subject;
use crate::values::template::Variable;

/// How a route's path is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PathMatch<'a> {
    Exact(&'a str),
    Regex,
    /// Without a final slash.
    Segments(&'a str),
    StartsWith(&'a str),
}

impl RouteConfig {
    pub fn path_match(&self) -> PathMatch<'_> {
        match (&self.exact, &self.regex, &self.starts_with) {
            (Some(exact), ..) => PathMatch::Exact(exact),
            (_, Some(_), _) => PathMatch::Regex,
            (.., Some(start)) => PathMatch::StartsWith(start),
            _ => PathMatch::Segments(&self.path),
        }
    }

    /// Its `exact`, `starts_with` or `path`, as the file spells it.
    pub fn prefix(&self) -> &str {
        self.exact.as_ref().or(self.starts_with.as_ref()).unwrap_or(&self.path)
    }

    /// What all its paths start with: its prefix, or the text that its regex is anchored on if that is longer.
    pub fn path_start(&self) -> &str {
        if self.regex_start.len() > self.prefix().len() { &self.regex_start } else { self.prefix() }
    }

    /// Whether it has a regex, or a condition on the path.
    pub fn reads_whole_path(&self) -> bool {
        let is_path = |variable: &Variable| matches!(variable, Variable::Path | Variable::Uri);
        self.regex.is_some()
            || self.conditions.iter().any(|(subject, _)| {
                matches!(subject, Subject::Template(template) if template.variables().any(is_path))
            })
    }

    /// The lower is tried first, and of equals the earlier in the file.
    pub fn rank(&self) -> impl Ord + use<> {
        let (kind, length) = match self.path_match() {
            PathMatch::Exact(_) => (0, 0),
            PathMatch::Regex => (1, 0),
            // However it is spelled, an escape is one byte.
            PathMatch::Segments(prefix) | PathMatch::StartsWith(prefix) => {
                (2, prefix.len().saturating_sub(2 * prefix.matches('%').count()))
            }
        };
        // A redirect to HTTPS takes the plain requests of its twin.
        let among_equals = self.regex.is_none().then_some((
            self.methods.is_none(),
            Reverse(self.conditions.len()),
            !self.action.is_only_for_plain(),
        ));
        (Reverse(self.priority), kind, Reverse(length), among_equals)
    }

    /// Whether it matches by nothing but `host` and `path`.
    pub fn is_plain(&self) -> bool {
        matches!(self.path_match(), PathMatch::Segments(_))
            && (self.listeners.is_none() && self.methods.is_none() && self.conditions.is_empty())
            && self.priority == 0
    }
}
