//! The main file and those that it includes, as trees, within the limits that they share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern, glob_with};

use crate::diagnostics::error::ConfigError;
use crate::yaml::document::{self, MAX_DOCUMENT_BYTES, Node, Syntax, Value};
use crate::yaml::environment::{self, Environment};

const MAX_FILES: usize = 10_000;
const MAX_REGEXES: usize = 10_000;
/// What each further host of a route counts for, besides the route's keys.
const ROUTE_BYTES: usize = 64;

/// One file, without the keys that only hold anchors.
pub(crate) struct Document {
    pub root: Node,
    /// The same tree before `--expand-env` has replaced its variables.
    pub unexpanded: Node,
}

/// Parses one file after another.
pub(crate) struct Documents {
    environment: Option<Environment>,
    bytes: usize,
    expanded_bytes: usize,
    variable_bytes: usize,
    regexes: usize,
}

impl Documents {
    pub fn new(environment: Option<Environment>) -> Self {
        Self { environment, bytes: 0, expanded_bytes: 0, variable_bytes: 0, regexes: 0 }
    }

    /// Returns `None` for a file that holds no value.
    pub fn parse(&mut self, bytes: &[u8]) -> Result<Option<Document>, ConfigError> {
        let root = document::parse_if_any(document::as_text(bytes)?, Syntax::Yaml)?;
        let Some(root) = root else { return Ok(None) };
        let root = root.without(|key| key.starts_with("x-") || key.starts_with("X-"));
        self.bytes += bytes.len();
        self.admit(&root)?;
        let expanded = match self.environment {
            Some(lookup) => environment::expand(&root, lookup, &mut self.variable_bytes)?,
            None => root.clone(),
        };
        Ok(Some(Document { root: expanded, unexpanded: root }))
    }

    /// Counts a tree toward the limits, and fails if they are exceeded.
    pub fn admit(&mut self, root: &Node) -> Result<(), ConfigError> {
        self.count(root);
        if self.bytes > MAX_DOCUMENT_BYTES || self.expanded_bytes > document::MAX_EXPANDED_BYTES {
            return Err(ConfigError::new(
                "with the files before it, exceeds the limit of 32 MiB, or 64 MiB with aliases and lists of hosts expanded",
            ));
        }
        if self.regexes > MAX_REGEXES {
            return Err(ConfigError::new(format!("exceeds the limit of {MAX_REGEXES} regexes")));
        }
        Ok(())
    }

    fn count(&mut self, node: &Node) {
        self.expanded_bytes += document::NODE_BYTES;
        match &node.value {
            Value::Null => {}
            Value::Text(text) => self.expanded_bytes += text.len(),
            Value::List(items) => items.iter().for_each(|item| self.count(item)),
            Value::Map(fields) => {
                let (bytes, regexes) = (self.expanded_bytes, self.regexes);
                let mut hosts = &[][..];
                for field in fields.iter() {
                    self.regexes += usize::from(field.key.eq_ignore_ascii_case("regex"));
                    match &field.node.value {
                        Value::List(items) if field.key.eq_ignore_ascii_case("host") => {
                            hosts = items
                        }
                        _ => self.count(&field.node),
                    }
                }
                // A route is loaded once for each of its hosts.
                let copies = hosts.len().saturating_sub(1);
                let with_copies = |total: usize, before: usize, more: usize| {
                    total
                        .saturating_add(
                            (total.saturating_sub(before) + more).saturating_mul(copies),
                        )
                        .min(usize::MAX / 2)
                };
                self.expanded_bytes = with_copies(self.expanded_bytes, bytes, ROUTE_BYTES);
                self.regexes = with_copies(self.regexes, regexes, 0);
                hosts.iter().for_each(|host| self.count(host));
            }
        }
    }
}

/// The files that `patterns` name, each once: pattern by pattern, and then in the order of their names.
/// A wildcard skips hidden files, and may match none.
pub(crate) fn find(patterns: &[String], directory: &Path) -> Result<Vec<PathBuf>, ConfigError> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    for (index, pattern) in patterns.iter().enumerate() {
        let fail = |why: &dyn std::fmt::Display| ConfigError::new(why).at_index(index);
        let mut add = |file: PathBuf| {
            files.extend(seen.insert(file.clone()).then_some(file));
            let limit = || fail(&format_args!("exceeds the limit of {MAX_FILES} files"));
            (files.len() <= MAX_FILES).then_some(()).ok_or_else(limit)
        };
        if !pattern.contains(['*', '?', '[']) {
            add(directory.join(pattern))?;
            continue;
        }
        if pattern.contains("**") {
            return Err(fail(&"`**` is not supported; write `*/*.yaml` for each depth"));
        }
        let whole = Path::new(&Pattern::escape(&directory.to_string_lossy())).join(pattern);
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        for found in glob_with(&whole.to_string_lossy(), options).map_err(|error| fail(&error))? {
            Some(found.map_err(|error| fail(&error))?)
                .filter(|file| !file.is_dir())
                .map_or(Ok(()), &mut add)?;
        }
    }
    Ok(files)
}
