//! Lists of backends: a pool's `backends`, a discovery file, an HTTP source's answer.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::error::ConfigError;
use crate::values::Endpoint;
use crate::values::file_store::FileStore;
use crate::values::shapes::Shorthand;
use crate::values::zone::Zone;
use crate::yaml::document::{self, Field, Node, Syntax, Value};

/// The most backends in one pool, and in all the `backends` of one file.
pub const MAX_BACKENDS: usize = 100_000;

/// A backend: its address alone, or a mapping with more.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "BackendItem")]
#[schemars(!from, with = "BackendItem")]
pub struct Entry {
    pub endpoint: Endpoint,
    pub params: BackendParams,
}

/// What a list says of a backend, besides its address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct BackendParams {
    pub weight: u16,
    /// 0 for a primary and 1 for a backup; SRV priorities go further. A backend serves only when
    /// none of a lower rank may.
    pub rank: u8,
    pub down: bool,
    /// 0 is no limit.
    pub max_conns: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<Zone>,
    /// In a list of overrides: `weight` is given. There `down` is a drain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overrides_weight: bool,
}

impl Default for BackendParams {
    fn default() -> Self {
        Self { weight: 1, rank: 0, down: false, max_conns: 0, zone: None, overrides_weight: false }
    }
}

/// A backend with its weight and options.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = Shorthand("address"))]
struct BackendItem {
    address: Endpoint,
    /// Its share, against the other weights. With 0 it gets no requests.
    #[serde(default = "default_weight")]
    weight: u16,
    /// Serve only when no primary may.
    #[serde(default)]
    backup: bool,
    /// Listed, but never used.
    #[serde(default)]
    down: bool,
    /// The most requests in flight from this gateway. 0 is no limit.
    #[serde(default)]
    max_conns: u32,
    /// Where it runs, for `prefer_zone`.
    zone: Option<Zone>,
}

fn default_weight() -> u16 {
    BackendParams::default().weight
}

impl From<BackendItem> for Entry {
    fn from(BackendItem { address, weight, backup, down, max_conns, zone }: BackendItem) -> Self {
        Self {
            endpoint: address,
            params: BackendParams {
                weight,
                rank: backup.into(),
                down,
                max_conns,
                zone,
                overrides_weight: false,
            },
        }
    }
}

/// A group of Prometheus's file_sd and http_sd. Of its labels only `weight` and `zone` mean anything here.
#[derive(Deserialize, JsonSchema)]
struct TargetGroup {
    /// The backends of the group.
    targets: Vec<Endpoint>,
    /// `weight` and `zone` apply to each target. Other labels are ignored.
    #[serde(default, rename = "labels")]
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    _labels: BTreeMap<String, serde::de::IgnoredAny>,
}

/// A list of backends, for a `file` or `http` source.
#[derive(JsonSchema)]
#[schemars(title = "Evenkeel backends")]
#[allow(dead_code, reason = "it only describes what `parse_entries` reads item by item")]
pub(crate) struct BackendFile(Vec<FileItem>);

#[derive(JsonSchema)]
#[schemars(untagged)]
#[allow(dead_code, reason = "a part of `BackendFile`")]
enum FileItem {
    Backend(Entry),
    Group(TargetGroup),
}

/// How to read a source's items.
#[derive(Clone, Copy, Default)]
pub struct ListFormat {
    /// For addresses that have none.
    pub port: Option<u16>,
    /// The items are overrides, not backends.
    pub has_overrides: bool,
}

/// Parses a registry's answer: a list like `backends`, or one of Prometheus target groups.
pub fn parse_backend_list(
    bytes: &[u8],
    syntax: Syntax,
    format: ListFormat,
) -> Result<Vec<Entry>, ConfigError> {
    let entries = parse_entries(bytes, syntax, format)?;
    if entries.iter().any(|entry| matches!(entry.endpoint, Endpoint::Unix(_))) {
        return Err(ConfigError::new("only local files may name Unix sockets"));
    }
    Ok(entries)
}

pub(crate) fn locate_sockets(
    entries: &mut [Entry],
    store: FileStore<'_>,
) -> Result<(), ConfigError> {
    let locate = |(index, entry): (usize, &mut Entry)| {
        entry.endpoint.locate(store).map_err(|why| ConfigError::new(why).at_index(index))
    };
    entries.iter_mut().enumerate().try_for_each(locate)
}

fn parse_entries(
    bytes: &[u8],
    syntax: Syntax,
    format: ListFormat,
) -> Result<Vec<Entry>, ConfigError> {
    let (mut entries, mut count) = (Vec::new(), 0..);
    let mut take = |item: &Node| {
        let index = count.next().unwrap_or_default();
        let completed = format.port.map(|port| with_port(item, port));
        let add = if format.has_overrides { add_override } else { add_item };
        add(completed.as_ref().unwrap_or(item), &mut entries)
            .map_err(|error| error.at_index(index).on_line(item.line))?;
        if entries.len() > MAX_BACKENDS { Err(too_many_backends()) } else { Ok(()) }
    };
    if matches!(syntax, Syntax::Json) && document::for_each_json_item(bytes, &mut take)? {
        return Ok(entries);
    }
    let items = if format.has_overrides { "overrides" } else { "backends" };
    let root = document::parse_list(bytes, syntax)?.ok_or_else(|| {
        ConfigError::new(format!("is empty; write `[]` for a list of no {items}"))
    })?;
    let Value::List(items) = &root.value else {
        let fix = match &root.value {
            _ if root.field("targets").or(root.field("address")).is_some() => {
                "put this item in a list, with `- ` or `[ ]`"
            }
            Value::Map(_) => "write the list alone, under no key, as in `- 127.0.0.1:9001`",
            _ => "write each on a line of its own, as in `- 127.0.0.1:9001`",
        };
        let message = format!("expected a list of backends; {fix}");
        return Err(ConfigError::new(message).on_line(root.line));
    };
    items.iter().try_for_each(take)?;
    Ok(entries)
}

/// Like [`parse_backend_list`], for the `bytes` of a local file.
pub fn parse_backend_file(
    path: &Path,
    bytes: &[u8],
    format: ListFormat,
) -> Result<Vec<Entry>, ConfigError> {
    let is_json = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let syntax = if is_json { Syntax::Json } else { Syntax::Yaml };
    let mut entries = parse_entries(bytes, syntax, format).map_err(|error| error.in_file(path))?;
    locate_sockets(&mut entries, FileStore::Disk(path.parent().unwrap_or(path)))
        .map_err(|error| error.in_file(path))?;
    Ok(entries)
}

/// An item, with `port` added to each address in it that has none.
fn with_port(node: &Node, port: u16) -> Node {
    let value = match &node.value {
        Value::Text(host) if host.trim().parse::<Ipv6Addr>().is_ok() => {
            Value::Text(format!("[{}]:{port}", host.trim()).into())
        }
        Value::Text(host) if !host.contains(':') || host.trim().ends_with(']') => {
            Value::Text(format!("{}:{port}", host.trim()).into())
        }
        Value::List(targets) => {
            Value::List(targets.iter().map(|one| with_port(one, port)).collect())
        }
        Value::Map(fields) => {
            let complete = |field: &Field| match &*field.key.to_ascii_lowercase() {
                "address" | "targets" => {
                    Field { node: with_port(&field.node, port), ..field.clone() }
                }
                _ => field.clone(),
            };
            Value::Map(fields.iter().map(complete).collect())
        }
        other => other.clone(),
    };
    Node { line: node.line, value }
}

fn add_item(item: &Node, entries: &mut Vec<Entry>) -> Result<(), ConfigError> {
    if item.field("targets").is_none() {
        entries.push(Entry::deserialize(item).map_err(|error| item.explain(error))?);
        return Ok(());
    }
    let group = TargetGroup::deserialize(item)?;
    let mut params = BackendParams::default();
    if let Some(label) = item.field("labels").and_then(|labels| labels.node.field("weight")) {
        params.weight = u16::deserialize(&label.node)
            .map_err(|error| error.under("weight").under("labels").on_line(label.line))?;
    }
    // Other programs read these labels too, so one that is no zone's name is not an error.
    let zone = item.field("labels").and_then(|labels| labels.node.field("zone"));
    params.zone = zone.and_then(|label| Zone::deserialize(&label.node).ok());
    entries.extend(group.targets.into_iter().map(|endpoint| Entry { endpoint, params }));
    Ok(())
}

/// An item of a pool's `overrides`. An address alone is drained.
#[derive(Deserialize)]
struct OverrideItem {
    address: Endpoint,
    weight: Option<u16>,
    drain: Option<bool>,
}

fn add_override(item: &Node, entries: &mut Vec<Entry>) -> Result<(), ConfigError> {
    let OverrideItem { address, weight, drain } = OverrideItem::deserialize(item)?;
    let params = BackendParams {
        weight: weight.unwrap_or_default(),
        overrides_weight: weight.is_some(),
        down: drain.unwrap_or(weight.is_none()),
        ..BackendParams::default()
    };
    entries.push(Entry { endpoint: address, params });
    Ok(())
}

pub(crate) fn too_many_backends() -> ConfigError {
    ConfigError::new(format!("more than the limit of {MAX_BACKENDS} backends"))
}
