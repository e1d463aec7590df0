//! Lists of backends: a pool's `backends`, a discovery file, an HTTP source's answer.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::document::{self, Node, Syntax, Value};
use super::error::ConfigError;
use super::values::Endpoint;

/// The most backends in one pool, and in all the `backends` of one file.
pub const MAX_BACKENDS: usize = 100_000;

/// A backend as a source lists it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "BackendItem")]
pub struct Entry {
    pub endpoint: Endpoint,
    pub terms: Terms,
}

/// The terms on which a backend is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct Terms {
    pub weight: u16,
    /// 0 for a primary and 1 for a backup; SRV priorities go further. A backend serves only when
    /// none of a lower rank may.
    pub rank: u8,
    pub down: bool,
    /// 0 is no limit.
    pub max_conns: u32,
}

impl Default for Terms {
    fn default() -> Self {
        Self { weight: 1, rank: 0, down: false, max_conns: 0 }
    }
}

#[derive(Deserialize)]
struct BackendItem {
    address: Endpoint,
    #[serde(default = "default_weight")]
    weight: u16,
    #[serde(default)]
    backup: bool,
    #[serde(default)]
    down: bool,
    #[serde(default)]
    max_conns: u32,
}

fn default_weight() -> u16 {
    Terms::default().weight
}

impl From<BackendItem> for Entry {
    fn from(BackendItem { address, weight, backup, down, max_conns }: BackendItem) -> Self {
        Self { endpoint: address, terms: Terms { weight, rank: backup.into(), down, max_conns } }
    }
}

/// A group of Prometheus's file_sd and http_sd. Of its labels only `weight` means anything here.
#[derive(Deserialize)]
struct TargetGroup {
    targets: Vec<Endpoint>,
    #[serde(default, rename = "labels")]
    _labels: BTreeMap<String, serde::de::IgnoredAny>,
}

/// Parses a registry's answer: a list like `backends`, or one of Prometheus target groups.
pub fn parse_backend_list(bytes: &[u8], syntax: Syntax) -> Result<Vec<Entry>, ConfigError> {
    let entries = parse_entries(bytes, syntax)?;
    if entries.iter().any(|entry| matches!(entry.endpoint, Endpoint::Unix(_))) {
        return Err(ConfigError::new("only local files may name Unix sockets"));
    }
    Ok(entries)
}

pub(super) fn locate_sockets(entries: &mut [Entry], directory: &Path) -> Result<(), ConfigError> {
    let locate = |(index, entry): (usize, &mut Entry)| {
        entry.endpoint.locate(directory).map_err(|why| ConfigError::new(why).at_index(index))
    };
    entries.iter_mut().enumerate().try_for_each(locate)
}

fn parse_entries(bytes: &[u8], syntax: Syntax) -> Result<Vec<Entry>, ConfigError> {
    let root = document::parse(bytes, syntax)?;
    let Value::List(items) = &root.value else {
        return Err(ConfigError::new("expected a list of backends").on_line(root.line));
    };
    let mut entries = Vec::with_capacity(items.len().min(MAX_BACKENDS));
    for (index, item) in items.iter().enumerate() {
        add_item(item, &mut entries).map_err(|error| error.at_index(index).on_line(item.line))?;
        if entries.len() > MAX_BACKENDS {
            return Err(too_many_backends());
        }
    }
    Ok(entries)
}

/// Like [`parse_backend_list`], for the `bytes` of a local file.
pub fn parse_backend_file(path: &Path, bytes: &[u8]) -> Result<Vec<Entry>, ConfigError> {
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let syntax = if is_json { Syntax::Json } else { Syntax::Yaml };
    let mut entries = parse_entries(bytes, syntax).map_err(|error| error.in_file(path))?;
    locate_sockets(&mut entries, path.parent().unwrap_or(path))
        .map_err(|error| error.in_file(path))?;
    Ok(entries)
}

fn add_item(item: &Node, entries: &mut Vec<Entry>) -> Result<(), ConfigError> {
    if item.field("targets").is_none() {
        entries.push(Entry::deserialize(item)?);
        return Ok(());
    }
    let group = TargetGroup::deserialize(item)?;
    let mut terms = Terms::default();
    if let Some(label) = item.field("labels").and_then(|labels| labels.node.field("weight")) {
        terms.weight = u16::deserialize(&label.node)
            .map_err(|error| error.under("weight").under("labels").on_line(label.line))?;
    }
    entries.extend(group.targets.into_iter().map(|endpoint| Entry { endpoint, terms }));
    Ok(())
}

pub(super) fn too_many_backends() -> ConfigError {
    ConfigError::new(format!("more than the limit of {MAX_BACKENDS} backends"))
}
