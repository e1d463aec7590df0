//! Makes one rule of neighbours that do the same, and differ only in the regex of their last condition.

use std::collections::HashMap;

use evenkeel_config::Pattern;

use crate::model::condition::{Check, Condition};
use crate::model::requests::Matcher;
use crate::yaml::Map;

type Rule = (Matcher, Map);

/// Remembers which lists of regexes are within the gateway's limit, since many servers have the same.
#[derive(Default)]
pub struct Alternatives {
    fitting: HashMap<Vec<String>, bool>,
}

impl Alternatives {
    pub fn combine(&mut self, rules: Vec<Rule>) -> Vec<Rule> {
        let mut combined = Vec::new();
        for run in rules.chunk_by(are_alternatives) {
            self.add(run, &mut combined);
        }
        combined
    }

    fn add(&mut self, run: &[Rule], combined: &mut Vec<Rule>) {
        let [(matcher, rest), _, ..] = run else { return combined.extend_from_slice(run) };
        let regexes = run.iter().filter_map(|(matcher, _)| Some(last_regex(matcher)?.1.to_owned()));
        let regexes: Vec<_> = regexes.collect();
        let fits = *self.fitting.entry(regexes.clone()).or_insert_with_key(|regexes| {
            Pattern::any_of(&Vec::from_iter(regexes.iter().map(String::as_str))).is_ok()
        });
        if !fits {
            let (first, second) = run.split_at(run.len() / 2);
            self.add(first, combined);
            return self.add(second, combined);
        }
        let mut matcher = matcher.clone();
        if let Some(last) = matcher.when.last_mut() {
            last.check = Check::AnyRegex(regexes);
        }
        combined.push((matcher, rest.clone()));
    }
}

fn are_alternatives((one, rest): &Rule, (other, other_rest): &Rule) -> bool {
    let Some(((subject, _), (other_subject, _))) = last_regex(one).zip(last_regex(other)) else {
        return false;
    };
    let before_last = |matcher: &Matcher| {
        let mut earlier = matcher.clone();
        earlier.when.pop();
        earlier
    };
    // In a list, the groups lose their names.
    subject == other_subject
        && rest == other_rest
        && before_last(one) == before_last(other)
        && !rest.to_document().contains("{g")
}

/// The subject and the regex of the last condition, if a regex must match there.
fn last_regex(matcher: &Matcher) -> Option<(&str, &str)> {
    match matcher.when.last()? {
        Condition { subject, check: Check::Regex { plain, .. }, is_negated: false } => {
            Some((subject, plain))
        }
        _ => None,
    }
}
