//! The literal text that a regex cannot match without.

use regex_syntax::hir::{Class, Hir, HirKind};

/// Alternative literals, with their ASCII letters in lower case, sorted and without repeats.
pub type Literals = Vec<Vec<u8>>;

/// The most alternatives into which neighbouring choices, as in `(a|b)(c|d)`, are multiplied out.
const MAX_ALTERNATIVES: usize = 16;
/// A larger class, such as `\d`, ends a literal.
const MAX_CLASS_MEMBERS: usize = 8;

/// Every match of `hir` contains one literal of each set, letter case aside. No literal is empty.
pub(super) fn required(hir: &Hir) -> Vec<Literals> {
    let mut reader = Reader { sets: Vec::new(), open: only_empty() };
    reader.read(hir);
    reader.close();
    reader.sets
}

/// Reads a regex from left to right.
struct Reader {
    sets: Vec<Literals>,
    /// What has been read so far ends with one of these literals, which the next part may extend.
    open: Literals,
}

impl Reader {
    fn read(&mut self, hir: &Hir) {
        match hir.kind() {
            HirKind::Capture(group) => self.read(&group.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.read(part)),
            _ => match all_matches(hir) {
                Some(next) => self.extend(next),
                None => {
                    self.close();
                    self.sets.extend(required_within(hir));
                }
            },
        }
    }

    fn extend(&mut self, next: Literals) {
        self.open = product(&self.open, &next).unwrap_or_else(|| {
            self.close();
            next
        });
    }

    fn close(&mut self) {
        let set = std::mem::replace(&mut self.open, only_empty());
        if shortest(&set) > 0 {
            self.sets.push(set);
        }
    }
}

/// The sets of a repetition or an alternation that has too many matches to list.
fn required_within(hir: &Hir) -> Vec<Literals> {
    match hir.kind() {
        HirKind::Repetition(repetition) if repetition.min > 0 => required(&repetition.sub),
        HirKind::Alternation(branches) => {
            let longest = |branch| required(branch).into_iter().max_by_key(shortest);
            let sets: Option<Vec<_>> = branches.iter().map(longest).collect();
            sets.map(|sets| set_of(sets.concat())).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// Everything that `hir` can match, if that is little. Anchors and boundaries are taken to hold.
fn all_matches(hir: &Hir) -> Option<Literals> {
    let all = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => only_empty(),
        HirKind::Literal(literal) => vec![literal.0.to_vec()],
        HirKind::Class(class) => members(class)?,
        HirKind::Capture(group) => all_matches(&group.sub)?,
        HirKind::Repetition(optional) if optional.max == Some(1) => {
            [all_matches(&optional.sub)?, only_empty()].concat()
        }
        HirKind::Repetition(_) => return None,
        HirKind::Concat(parts) => {
            parts.iter().try_fold(only_empty(), |all, part| product(&all, &all_matches(part)?))?
        }
        HirKind::Alternation(branches) => {
            branches.iter().map(all_matches).collect::<Option<Vec<_>>>()?.concat()
        }
    };
    Some(set_of(all)).filter(|all| all.len() <= MAX_ALTERNATIVES)
}

fn members(class: &Class) -> Option<Literals> {
    let members: Literals = match class {
        Class::Bytes(class) => {
            let bytes = class.iter().flat_map(|range| range.start()..=range.end());
            bytes.take(MAX_CLASS_MEMBERS + 1).map(|byte| vec![byte]).collect()
        }
        Class::Unicode(class) => {
            let chars = class.iter().flat_map(|range| range.start()..=range.end());
            chars.take(MAX_CLASS_MEMBERS + 1).map(|char| char.to_string().into()).collect()
        }
    };
    (members.len() <= MAX_CLASS_MEMBERS).then_some(members)
}

/// Each of `starts` followed by each of `ends`, unless those are too many.
fn product(starts: &Literals, ends: &Literals) -> Option<Literals> {
    let joined = starts.iter().flat_map(|start| ends.iter().map(|end| [&start[..], end].concat()));
    (starts.len() * ends.len() <= MAX_ALTERNATIVES).then(|| set_of(joined.collect()))
}

fn set_of(mut literals: Literals) -> Literals {
    literals.iter_mut().for_each(|literal| literal.make_ascii_lowercase());
    literals.sort_unstable();
    literals.dedup();
    literals
}

fn only_empty() -> Literals {
    vec![Vec::new()]
}

fn shortest(set: &Literals) -> usize {
    set.iter().map(Vec::len).min().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use crate::Pattern;

    #[test]
    fn a_regex_requires_one_literal_of_each_set() {
        for (regex, expected) in [
            (r"^/api/v[12]/(\d+)/Orders$", "/api/v1/|/api/v2/ /orders"),
            (r"(?i)\.(jpe?g|png)$", ".jpeg|.jpg|.png"),
            (r"^/(users/\d+)(/edit)?", "/users/"),
            (r"/a(bc)+d*", "/a bc"),
            (r"^/old/\d+|\.bak\d*$", ".bak|/old/"),
            (r"(?iu)k", "k|\u{212a}"),
            (r"/a|\d+", ""),
            (r"(/a)?", ""),
            (r"[^/]+", ""),
        ] {
            let sets = Pattern::parse(regex).unwrap().required_literals();
            let sets: Vec<_> = sets.iter().map(|set| set.join(&b'|')).collect();
            assert_eq!(String::from_utf8(sets.join(&b' ')).unwrap(), expected, "{regex}");
        }
    }
}
