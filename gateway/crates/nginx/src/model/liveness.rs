//! Which variables may still be read. Classes of requests that differ only in the others can be joined.

use std::collections::{HashMap, HashSet};

use crate::model::variables::names_in;
use crate::parse::directive::Directive;

/// Stands for `$1` to `$9`.
pub const CAPTURES: &str = "1";

/// The variables that may be read outside the script that sets them.
pub fn read_elsewhere(http: &[Directive]) -> HashSet<String> {
    let mut names = HashSet::new();
    collect(http, false, &mut names);
    names
}

/// For each variable that `block` reads, how many of its `steps` may come before the last reading.
pub fn last_readings<'a>(
    block: &Directive,
    steps: impl Iterator<Item = &'a Directive>,
) -> HashMap<String, usize> {
    let mut last = HashMap::new();
    for (index, step) in steps.enumerate() {
        last.extend(read_by(step).map(|name| (name, index)));
    }
    let inner = block.children().iter().filter(|child| child.name != "location");
    let settings = inner.flat_map(|child| std::iter::once(child).chain(child.children()));
    for setting in settings.filter(|setting| !is_step(setting)) {
        last.extend(read_by(setting).map(|name| (name, usize::MAX)));
    }
    last
}

pub fn is_step(directive: &Directive) -> bool {
    matches!(&*directive.name, "set" | "rewrite" | "return" | "break" | "if")
}

/// With `has_captures`, `$1` in `block` is a group of a regex location around it.
fn collect(block: &[Directive], has_captures: bool, names: &mut HashSet<String>) {
    // What the script has set for certain, so far.
    let mut assigned = HashSet::new();
    for directive in block {
        let is_if = directive.name == "if";
        let is_regex = directive.args.iter().take(2).any(|word| word.starts_with('~'));
        let inner = directive.children().iter().filter(|_| is_if);
        for (reader, is_inner) in
            [(directive, false)].into_iter().chain(inner.map(|own| (own, true)))
        {
            let is_local = |name: &String| match &**name {
                CAPTURES => has_captures || is_inner && is_regex,
                _ => is_step(reader) && assigned.contains(name),
            };
            names.extend(read_by(reader).filter(|name| !is_local(name)));
        }
        match &*directive.name {
            "set" => assigned.extend(names_in(directive.first())),
            "if" => {}
            "map" => collect(directive.children(), true, names),
            _ => collect(directive.children(), is_regex, names),
        }
    }
}

fn read_by(directive: &Directive) -> impl Iterator<Item = String> {
    let has_own_groups = directive.name == "rewrite"
        || directive.name.starts_with("proxy_") && directive.first().starts_with('~');
    // An entry of a `map` that is named `set` has only its value.
    let is_assignment = directive.name == "set" && directive.args.len() == 2;
    let names = directive.args.iter().skip(is_assignment.into()).flat_map(|word| names_in(word));
    names.filter_map(move |name| match name.starts_with(|c: char| c.is_ascii_digit()) {
        true => (!has_own_groups).then(|| CAPTURES.into()),
        false => Some(name),
    })
}
