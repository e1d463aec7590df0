//! Which of many regex routes a path could match, found in one pass over the path.
//!
//! Each route is filed under literal text that it cannot match without, and one Aho-Corasick automaton
//! looks for all of that text. Unlike the lazy DFA of a `RegexSet`, the automaton has no cache that varied
//! paths could thrash, and all threads share it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use evenkeel_config::Literals;
use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

/// One way for a route to match: the path must then contain a literal of each set, letter case aside.
pub type Requirement = Vec<Literals>;

/// A filter over a list of routes, which it knows by their indexes. It never leaves out a route that matches.
pub struct RegexFilter {
    literals: AhoCorasick,
    /// The routes that are filed under each literal.
    routes: Vec<Vec<usize>>,
    /// The routes that need no literal.
    unfiltered: Vec<usize>,
}

impl RegexFilter {
    /// Each route comes with all its ways to match. `None` if the automaton would be too large.
    pub fn new(routes: &[Vec<Requirement>]) -> Option<Self> {
        let mut uses = HashMap::<&[u8], usize>::default();
        for literal in routes.iter().flatten().flatten().flatten() {
            *uses.entry(literal).or_default() += 1;
        }
        // The set that the fewest other routes share tells its route apart best. Of equals, the longer
        // is in fewer paths.
        let rank = |set: &&Literals| {
            let most_uses = set.iter().map(|literal| uses.get(&literal[..])).max();
            (most_uses, Reverse(set.iter().map(Vec::len).min()))
        };
        let mut filed = BTreeMap::<&[u8], Vec<usize>>::new();
        let mut unfiltered = Vec::new();
        for (index, requirements) in routes.iter().enumerate() {
            for requirement in requirements {
                let Some(set) = requirement.iter().min_by_key(rank) else {
                    unfiltered.push(index);
                    continue;
                };
                for literal in set {
                    filed.entry(literal).or_default().push(index);
                }
            }
        }
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA));
        let literals = builder.build(filed.keys()).ok()?;
        Some(Self { literals, routes: filed.into_values().collect(), unfiltered })
    }

    /// The indexes of the routes that could match any part of `text`, in ascending order.
    pub fn candidates(&self, text: &[u8]) -> SmallVec<[usize; 16]> {
        let mut found = SmallVec::from_slice(&self.unfiltered);
        // One bit for each literal, so that a path which repeats a literal adds its routes only once.
        let mut seen: SmallVec<[u64; 32]> = smallvec![0; self.routes.len().div_ceil(64)];
        for occurrence in self.literals.find_overlapping_iter(text) {
            let literal = occurrence.pattern().as_usize();
            let (word, bit) = (&mut seen[literal / 64], 1 << (literal % 64));
            if *word & bit == 0 {
                *word |= bit;
                found.extend_from_slice(&self.routes[literal]);
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_config::Pattern;

    use super::*;

    #[test]
    fn a_route_is_filed_under_the_text_that_tells_it_from_the_others() {
        let regexes = (0..1_000).map(|n| match n % 3 {
            0 => format!(r"^/api/internal/(\w+)/k{n}$"),
            1 => format!(r"(?i)^/shop{n}/.*/checkout/confirm"),
            _ => format!(r"\.(x{n}|y{n})$"),
        });
        let routes: Vec<_> = (regexes.chain([r"^\W\w+$".into()]))
            .map(|regex| vec![Pattern::parse(&regex).unwrap().required_literals()])
            .collect();
        let filter = RegexFilter::new(&routes).unwrap();
        for (path, expected) in [
            ("/api/internal/a/k402", &[402, 1_000][..]),
            ("/SHOP7/a/checkout/confirm.y8.y8", &[7, 8, 1_000]),
            ("/api/internal/checkout/confirm", &[1_000]),
        ] {
            assert_eq!(&filter.candidates(path.as_bytes())[..], expected, "{path}");
        }
    }
}
