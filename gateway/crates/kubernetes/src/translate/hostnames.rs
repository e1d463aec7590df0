//! Hostnames as the API writes them: a name, or `*.` and a domain. Here [`ANY`] stands for a
//! listener or a route that has none.

pub const ANY: &str = "*";

/// `hostname`, and then each hostname that covers it, from the narrowest to [`ANY`].
pub fn widenings(hostname: &str) -> impl Iterator<Item = String> {
    let name = hostname.strip_prefix("*.").unwrap_or(hostname);
    let wildcards = name.match_indices('.').map(move |(dot, _)| format!("*{}", &name[dot..]));
    let any = (hostname != ANY).then(|| ANY.to_owned());
    [hostname.to_owned()].into_iter().chain(wildcards).chain(any)
}

/// The hostname that stands for the names that both cover, if there are any.
pub fn intersection<'a>(one: &'a str, other: &'a str) -> Option<&'a str> {
    let covers = |wide: &str, narrow: &str| {
        wide == narrow || wide.strip_prefix('*').is_some_and(|suffix| narrow.ends_with(suffix))
    };
    (covers(one, other).then_some(other)).or_else(|| covers(other, one).then_some(one))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_intersection_is_the_narrower_hostname() {
        for (one, other, expected) in [
            ("*", "a.test", Some("a.test")),
            ("*", "*", Some("*")),
            ("*.a.test", "x.y.a.test", Some("x.y.a.test")),
            ("*.a.test", "*.b.a.test", Some("*.b.a.test")),
            ("*.a.test", "a.test", None),
            ("*.a.test", "banana.test", None),
            ("a.test", "x.a.test", None),
        ] {
            assert_eq!(intersection(one, other), expected, "{one} {other}");
            assert_eq!(intersection(other, one), expected, "{other} {one}");
        }
    }

    #[test]
    fn widenings_run_from_the_hostname_to_any() {
        assert_eq!(Vec::from_iter(widenings("a.b.test")), ["a.b.test", "*.b.test", "*.test", "*"]);
        assert_eq!(Vec::from_iter(widenings("*.b.test")), ["*.b.test", "*.test", "*"]);
        assert_eq!(Vec::from_iter(widenings("*")), ["*"]);
    }
}
