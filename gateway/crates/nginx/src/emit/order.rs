//! From a list in which the first match wins to routes that the gateway tries in the same order.

use std::collections::{BTreeMap, HashSet};

use crate::emit::alternatives::Alternatives;
use crate::model::requests::Matcher;
use crate::yaml::Map;

/// Each route's keys, but for its host and listeners.
pub fn routes(rules: Vec<(Matcher, Map)>, alternatives: &mut Alternatives) -> Vec<Map> {
    let (mut routes, mut priority, mut later) = (Vec::new(), 0, Later::default());
    for (matcher, rest) in alternatives.combine(reachable(rules)).into_iter().rev() {
        if later.would_take_from(&matcher) {
            (priority, later) = (priority + 1, Later::default());
        }
        routes
            .push(matcher.to_yaml().with("priority", (priority > 0).then_some(priority)).and(rest));
        later.add(matcher);
    }
    routes.reverse();
    routes
}

/// Without the rules that an earlier one hides, or that only repeat the next.
fn reachable(rules: Vec<(Matcher, Map)>) -> Vec<(Matcher, Map)> {
    let (mut kept, mut seen) = (Vec::<(Matcher, Map)>::new(), HashSet::new());
    let mut taken_prefixes = HashSet::<String>::new();
    for (matcher, rest) in rules {
        let path = path_of(&matcher);
        let is_under_taken = (0..=path.len())
            .any(|end| path.get(..end).is_some_and(|start| taken_prefixes.contains(start)));
        let bare = Matcher { when: Vec::new(), methods: Vec::new(), ..matcher.clone() };
        if is_under_taken || seen.contains(&bare) || !seen.insert(matcher.clone()) {
            continue;
        }
        if matcher == bare && matcher.exact.is_none() && matcher.regex.is_none() {
            taken_prefixes.insert(matcher.starts_with.clone());
        }
        while kept
            .last()
            .is_some_and(|(earlier, same)| *same == rest && is_special_case(earlier, &matcher))
        {
            kept.pop();
        }
        kept.push((matcher, rest));
    }
    kept
}

fn is_special_case(narrow: &Matcher, wide: &Matcher) -> bool {
    (&narrow.exact, &narrow.starts_with, &narrow.regex)
        == (&wide.exact, &wide.starts_with, &wide.regex)
        && narrow.is_within(wide)
}

fn path_of(matcher: &Matcher) -> &str {
    matcher.exact.as_ref().unwrap_or(&matcher.starts_with)
}

/// Among routes with one path, the gateway tries the higher first.
type Weight = (bool, usize);

fn weight(matcher: &Matcher) -> Weight {
    (!matcher.methods.is_empty(), matcher.when.len())
}

/// The routes that come later, and have the same priority.
#[derive(Default)]
struct Later {
    exact: BTreeMap<String, Weight>,
    prefixes: BTreeMap<String, Weight>,
    /// What the paths of the regex routes start with.
    regexes: BTreeMap<String, Weight>,
}

impl Later {
    fn add(&mut self, matcher: Matcher) {
        let kind = match (&matcher.exact, &matcher.regex) {
            (Some(_), _) => &mut self.exact,
            (_, Some(_)) => &mut self.regexes,
            _ => &mut self.prefixes,
        };
        let known = kind.entry(path_of(&matcher).into()).or_default();
        *known = weight(&matcher).max(*known);
    }

    /// Whether the gateway would try one of them first, for a request that `matcher` takes.
    fn would_take_from(&self, matcher: &Matcher) -> bool {
        let path = path_of(matcher);
        let has_under = |kind: &BTreeMap<String, Weight>, skipped: Option<&str>| {
            let from_path = kind.range(path.to_owned()..).map(|(own, _)| own);
            from_path.take_while(|own| own.starts_with(path)).any(|own| Some(&**own) != skipped)
        };
        let has_heavier = |kind: &BTreeMap<String, Weight>| {
            kind.get(path).is_some_and(|&own| own > weight(matcher))
        };
        let has_regex_above = || {
            (0..path.len())
                .any(|end| path.get(..end).is_some_and(|start| self.regexes.contains_key(start)))
        };
        match (&matcher.exact, &matcher.regex) {
            (Some(_), _) => has_heavier(&self.exact),
            (_, Some(_)) => has_under(&self.exact, None),
            _ => {
                (has_under(&self.exact, None)
                    || has_under(&self.regexes, None)
                    || has_regex_above())
                    || has_under(&self.prefixes, Some(path))
                    || has_heavier(&self.prefixes)
            }
        }
    }
}
