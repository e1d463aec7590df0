//! nginx's regexes, as the gateway's.

use evenkeel_config::Pattern;
use regex::escape;

#[derive(PartialEq)]
pub struct Regex {
    /// Split where each group opens, so that the groups can be given names.
    parts: Vec<String>,
    /// What nginx's variables call each group.
    pub names: Vec<Option<String>>,
    pub compiled: Pattern,
    /// From a negative look-ahead: what must not match as well.
    pub excluded: Option<Pattern>,
    /// What every text that it matches starts with.
    pub start: String,
}

impl Regex {
    /// `None` if it needs backtracking, or anything else that the gateway's regexes lack.
    pub fn translate(pcre: &str, ignores_case: bool) -> Option<Self> {
        let flags = if ignores_case { "(?i)" } else { "" };
        let (pcre, excluded) = without_look_ahead(pcre)?;
        let (parts, names) = split_at_groups(&format!("{flags}{pcre}"))?;
        let compile = |parts: &[String]| Pattern::parse(&parts.join("(")).ok();
        let excluded = match excluded {
            Some(text) => Some(compile(&split_at_groups(&format!("{flags}{text}"))?.0)?),
            None => None,
        };
        let start = pcre.strip_prefix('^').filter(|_| !ignores_case && !has_alternatives(&pcre));
        let start = start.map(|rest| literal_start(rest).0).unwrap_or_default();
        Some(Self { compiled: compile(&parts)?, parts, names, excluded, start })
    }

    /// With its groups named `g` and a number, counting from `first`.
    pub fn with_names(&self, first: usize) -> String {
        let opened = self.parts[1..]
            .iter()
            .zip(first..)
            .map(|(part, number)| format!("(?<g{number}>{part}"));
        self.parts[0].clone() + &opened.collect::<String>()
    }
}

/// The plain text that a regex starts with, and the rest of it.
fn literal_start(mut rest: &str) -> (String, &str) {
    let mut literal = String::new();
    loop {
        let mut chars = rest.chars();
        let next = match chars.next() {
            Some('\\') => chars.next().filter(char::is_ascii_punctuation),
            other => other.filter(|c| !r".^$*+?()[]{}|".contains(*c)),
        };
        match next.filter(|_| !chars.as_str().starts_with(['*', '?', '{', '+'])) {
            Some(c) => literal.push(c),
            None => return (literal, rest),
        }
        rest = chars.as_str();
    }
}

/// Each character that is neither escaped nor in a class, with its offset and the groups open around it.
fn structure(pcre: &str) -> impl Iterator<Item = (usize, char, usize)> {
    let (mut is_escaped, mut is_in_class, mut depth) = (false, false, 0_usize);
    pcre.char_indices().filter_map(move |(at, c)| {
        let was_plain = !is_escaped && !is_in_class;
        is_in_class = if is_escaped { is_in_class } else { c == '[' || is_in_class && c != ']' };
        is_escaped = !is_escaped && c == '\\';
        depth = depth.saturating_sub(usize::from(was_plain && c == ')'));
        let found = was_plain.then_some((at, c, depth));
        depth += usize::from(was_plain && c == '(');
        found
    })
}

fn has_alternatives(pcre: &str) -> bool {
    structure(pcre).any(|(_, c, depth)| c == '|' && depth == 0)
}

/// Two uses of `(?!...)` have an equivalent. At a fixed place from the start, it is a second regex that
/// must fail. With a plain word and nothing after it, it is a choice of the ways to differ from that word.
fn without_look_ahead(pcre: &str) -> Option<(String, Option<String>)> {
    let opens = |&(at, c, depth): &(usize, char, usize)| {
        c == '(' && depth == 0 && pcre[at..].starts_with("(?!")
    };
    let Some((open, ..)) = structure(pcre).find(opens) else { return Some((pcre.into(), None)) };
    let (close, ..) =
        structure(pcre).find(|&(at, c, depth)| at > open && c == ')' && depth == 0)?;
    let (before, inner, after) = (&pcre[..open], &pcre[open + 3..close], &pcre[close + 1..]);
    if has_alternatives(pcre) {
        return None;
    }
    if before.strip_prefix('^').is_some_and(|start| literal_start(start).1.is_empty()) {
        // Its groups never capture, but they take up their numbers.
        let placeholders = "()".repeat(split_at_groups(inner)?.1.len());
        return Some((
            format!("{before}{placeholders}{after}"),
            Some(format!("{before}(?:{inner})")),
        ));
    }
    let (word, "") = literal_start(inner) else { return None };
    let differing = word.chars().rev().fold(String::new(), |later, c| {
        let c = escape(&c.to_string());
        if later.is_empty() { format!("(?:$|[^{c}])") } else { format!("(?:$|[^{c}]|{c}{later})") }
    });
    (matches!(after, "" | ".*" | ".*$") && !word.is_empty())
        .then(|| (format!("{before}{differing}"), None))
}

/// Also escapes what is plain to PCRE but not to the gateway, and the other way round.
fn split_at_groups(pcre: &str) -> Option<(Vec<String>, Vec<Option<String>>)> {
    let (mut parts, mut names, mut part) = (Vec::new(), Vec::new(), String::new());
    let (mut chars, mut class_start) = (pcre.chars(), None);
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        let is_set = |text: &str| [r"\w", r"\d", r"\s"].contains(&text);
        match (c, class_start) {
            ('\\', _) => match chars.next()? {
                plain @ ('<' | '>' | '/') => part.push(plain),
                escaped => part.extend(['\\', escaped]),
            },
            ('[', Some(_)) if rest.starts_with(':') && rest.contains(":]") => {
                let (name, after) = rest.split_once(":]")?;
                part.extend(["[", name, ":]"]);
                chars = after.chars();
            }
            ('[' | '&' | '~', Some(_)) => part.extend(['\\', c]),
            ('-', Some(_))
                if part.get(part.len().saturating_sub(2)..).is_some_and(is_set)
                    || rest.starts_with('-') =>
            {
                part.push_str(r"\-")
            }
            (']', Some(start)) if !matches!(&part[start..], "" | "^") => {
                part.push(c);
                class_start = None;
            }
            ('[', None) => {
                part.push(c);
                class_start = Some(part.len());
            }
            ('{', None) if !rest.starts_with(|c: char| c.is_ascii_digit()) => part.push_str(r"\{"),
            // A possessive quantifier would be read as a repeated one.
            ('*' | '+' | '?' | '}', None) if rest.starts_with('+') => return None,
            ('(', None) => {
                let named = ["?<", "?P<", "?'"].iter().find_map(|open| rest.strip_prefix(open));
                let named = named
                    .filter(|name| !name.starts_with(['=', '!']))
                    .and_then(|r| r.split_once(['>', '\'']));
                if named.is_none() && rest.starts_with('?') {
                    part.push(c);
                    continue;
                }
                chars = named.map_or(rest, |(_, after)| after).chars();
                names.push(named.map(|(name, _)| name.to_ascii_lowercase()));
                parts.push(std::mem::take(&mut part));
            }
            _ => part.push(c),
        }
    }
    parts.push(part);
    Some((parts, names))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_regex_matches_what_it_does_in_pcre() {
        for (pcre, start, matching, failing) in [
            (r"^\/a\.b/(?P<id>[\w-.]+)/?$", "/a.b/", "/a.b/x-y.z", "/a.b/x/y"),
            (r"^/ab?", "/a", "/a", "/b"),
            (r"^/a|b", "", "/b", "/c"),
            (r"^/([^/?&&[]+)\<{x}", "/", "/a<{x}", "/&<{x}"),
            (r"[[:digit:]][]a]", "", "1]", "ab"),
            (r"/\.(?!well-known).*", "", "/.well-known/.git", "/.well-known/a"),
            (r"/\.(?!well-known\/)", "", "/.well", "/a"),
            (r"^(?!(GET|HEAD)).*:", "", "POST:", "HEAD:"),
            (r"^/(?!api/)(.*)", "/", "/api", "/api/"),
        ] {
            let regex = Regex::translate(pcre, false).unwrap();
            let matches = |text: &str| {
                let is_match = |pattern: &Pattern| pattern.0.is_match(text.as_bytes());
                is_match(&regex.compiled) && !regex.excluded.iter().any(is_match)
            };
            assert_eq!(
                (&*regex.start, matches(matching), matches(failing)),
                (start, true, false),
                "{pcre}"
            );
        }
        for pcre in [r"(a)\1", "a(?=b)", "a.(?!b)c", "(?<!a)b", "a++b", "(", "\\"] {
            assert!(Regex::translate(pcre, false).is_none(), "{pcre}");
        }
        let regex = Regex::translate("(?<A>a)(?:b)(c)", true).unwrap();
        assert_eq!(
            (regex.with_names(3), regex.names),
            ("(?i)(?<g3>a)(?:b)(?<g4>c)".into(), vec![Some("a".into()), None])
        );
    }
}
