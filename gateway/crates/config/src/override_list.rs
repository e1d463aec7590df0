//! The items of a pool's `overrides`.

use serde::Deserialize;

use crate::backends::{BackendParams, Entry};
use crate::document::Node;
use crate::error::ConfigError;
use crate::values::Endpoint;

/// An address alone is drained.
#[derive(Deserialize)]
struct OverrideItem {
    address: Endpoint,
    weight: Option<u16>,
    drain: Option<bool>,
}

pub(crate) fn add_item(item: &Node, entries: &mut Vec<Entry>) -> Result<(), ConfigError> {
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
