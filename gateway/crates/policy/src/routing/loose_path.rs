//! One summary of all the ways in which backends read a path, made in one pass.
//!
//! Backends differ over `%2F`, `\`, `;`, `//`, dot segments and a second decoding, and over the order in
//! which they act on these. Whatever a backend does, though, the segments that it ends up with are among
//! those of the loosest reading, in the same order. Unless the backend can drop one, they are that
//! reading's first segments. So the loosest reading, and the number of its segments that nothing can drop,
//! bound every reading.

use percent_encoding::percent_decode;

use crate::protocol::path;

/// A path decoded twice and divided at `/` and `\`, without its `;` parameters and its empty and dot
/// segments. A `..` removes nothing here, since some backends do not act on it.
pub struct LoosePath {
    /// The path in canonical form, with its final slash if it has one.
    pub text: String,
    /// The starts of `text` that are left if a backend ends the path at its first `;`, or at `?` or `#`.
    pub cuts: Vec<String>,
    /// How many segments come before the first that a backend could drop. `None` if it could drop none.
    pub fixed_depth: Option<usize>,
    /// Set if backends differ by more than `;` parameters: how many segments come before the first difference.
    pub plain_depth: Option<usize>,
    /// One of its segments could be read as `..`.
    pub climbs: bool,
    /// Enough of them could be, to leave the root.
    pub leaves_root: bool,
    /// The path could be read as `//host/path`, as by Node.js's `new URL(path, base)`.
    pub names_host: bool,
}

/// A [`LoosePath`] while it is being read.
#[derive(Default)]
struct Reader {
    text: Vec<u8>,
    /// The number of segments in `text`.
    depth: usize,
    /// The fewest segments that any backend holds at this point, after it has acted on each `..`.
    least_depth: usize,
    /// The latest segment was empty or a dot segment.
    ends_in_slash: bool,
    has_seen_empty: bool,
    cut_at_semicolon: Option<usize>,
    cut_at_query: Option<usize>,
    fixed_depth: Option<usize>,
    plain_depth: Option<usize>,
    climbs: bool,
    leaves_root: bool,
    names_host: bool,
}

impl LoosePath {
    /// Reads the path of `target`, and leaves its query out.
    pub fn of(target: &[u8]) -> Self {
        let path = path::without_query(target);
        let mut reader = Reader { text: Vec::with_capacity(path.len()), ..Reader::default() };
        let (mut once, mut twice) = (Vec::new(), Vec::new());
        for mut segment in path.split(|&byte| byte == b'/').skip(1) {
            for decoded in [&mut once, &mut twice] {
                if segment.contains(&b'%') {
                    decoded.clear();
                    decoded.extend(percent_decode(segment));
                    segment = decoded;
                }
            }
            reader.read(segment);
        }
        reader.finish()
    }

    /// Whether one of the segments of `target` could be read as `..`. Most targets need no reading for that.
    pub fn could_climb(target: &[u8]) -> bool {
        let may_hide_dots = target.contains(&b'%') || target.windows(2).any(|pair| pair == b"..");
        may_hide_dots && Self::of(target).climbs
    }

    /// The path's first segments, which every reading has.
    pub fn fixed_part(&self) -> &str {
        let end = self.fixed_depth.and_then(|depth| self.text.match_indices('/').nth(depth));
        end.map_or(&self.text, |(at, _)| &self.text[..at])
    }
}

impl Reader {
    /// Takes what lay between two plain slashes, decoded. Backends read it as one segment or as several.
    fn read(&mut self, segment: &[u8]) {
        // Names with no `..` between them make at least one segment for every backend.
        let mut has_counted_names = false;
        let mut is_in_parameters = false;
        for (index, part) in segment.split(|&byte| byte == b'/' || byte == b'\\').enumerate() {
            if self.ends_in_slash || index > 0 {
                self.plain_depth.get_or_insert(self.depth.saturating_sub(index.min(1)));
            }
            let kept = part.split(|&byte| byte == b';').next().unwrap_or_default();
            let name = kept.split(|&byte| byte == b'?' || byte == b'#').next().unwrap_or_default();
            self.ends_in_slash = matches!(kept, b"" | b"." | b"..");
            self.has_seen_empty |= kept.is_empty();
            let start = self.text.len() + 1;
            if kept.len() < part.len() {
                self.cut_at_semicolon
                    .get_or_insert(start + if self.ends_in_slash { 0 } else { kept.len() });
            }
            if name.len() < kept.len() {
                self.cut_at_query.get_or_insert(start + if name == b"." { 0 } else { name.len() });
            }
            if name == b".." {
                self.climb();
                has_counted_names = false;
            } else if !self.ends_in_slash && is_in_parameters {
                // The parameters end either before this name or after it.
                self.fix_at(self.depth);
            } else if !self.ends_in_slash && !has_counted_names {
                self.least_depth += 1;
                has_counted_names = true;
            }
            if !self.ends_in_slash {
                self.push(kept);
            }
            is_in_parameters |= kept.len() < part.len();
        }
    }

    fn push(&mut self, name: &[u8]) {
        if self.depth == 0 && self.has_seen_empty {
            self.names_host = true;
            self.fix_at(0);
        }
        self.text.push(b'/');
        self.text.extend_from_slice(name);
        self.depth += 1;
    }

    fn climb(&mut self) {
        self.climbs = true;
        self.leaves_root |= self.least_depth == 0;
        self.least_depth = self.least_depth.saturating_sub(1);
        self.fix_at(self.least_depth);
    }

    /// Notes that a backend could drop any segment after the first `depth`.
    fn fix_at(&mut self, depth: usize) {
        for known in [&mut self.fixed_depth, &mut self.plain_depth] {
            *known = Some(known.map_or(depth, |known| known.min(depth)));
        }
    }

    fn finish(mut self) -> LoosePath {
        self.text.extend(self.ends_in_slash.then_some(b'/'));
        let spelled = |text: &[u8]| path::canonical(text).into_owned();
        let ends = [self.cut_at_semicolon, self.cut_at_query].into_iter().flatten();
        LoosePath {
            text: spelled(&self.text),
            cuts: ends.filter_map(|end| self.text.get(..end)).map(spelled).collect(),
            fixed_depth: self.fixed_depth,
            plain_depth: self.plain_depth,
            climbs: self.climbs,
            leaves_root: self.leaves_root,
            names_host: self.names_host,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_has_its_loosest_reading_and_the_part_that_nothing_can_drop() {
        for (path, text, cut, fixed_part) in [
            ("/", "/", None, "/"),
            ("/a/B/?c;d", "/a/B/", None, "/a/B/"),
            ("/a//./b%2Fc%5Cd\\e", "/a/b/c/d/e", None, "/a/b/c/d/e"),
            ("/%2561;x/b%3Bx", "/a/b", Some("/a"), "/a/b"),
            ("/a/;x/b", "/a/b", Some("/a/"), "/a/b"),
            ("/a#b/c", "/a#b/c", Some("/a"), "/a#b/c"),
            ("/a/b/../c", "/a/b/c", None, "/a"),
            ("/a/b%2F..%2Fc", "/a/b/c", None, "/a"),
            ("/a/b%2Fc/..;/%252e%252E/d", "/a/b/c/d", Some("/a/b/c/"), ""),
            ("/a/b;x%2Fc/d", "/a/b/c/d", Some("/a/b"), "/a/b"),
            ("/\\host/a", "/host/a", None, ""),
        ] {
            let loose = LoosePath::of(path.as_bytes());
            let found = (&*loose.text, loose.cuts.first().map(String::as_str), loose.fixed_part());
            assert_eq!(found, (text, cut, fixed_part), "{path}");
        }
    }
}
