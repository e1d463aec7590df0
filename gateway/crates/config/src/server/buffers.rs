//! `server.buffers`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::forms::Size;

type Bytes = Size<0, { 1 << 50 }>;

/// The room for buffered bodies. A body that finds no room is streamed.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BufferLimits {
    /// The memory for all bodies together.
    #[serde(with = "Bytes")]
    pub memory: u64,
    /// The disk space for all bodies together.
    #[serde(with = "Bytes")]
    pub disk: u64,
    /// The most that one body may hold, and all the bodies of one client connection together.
    #[serde(with = "Bytes")]
    pub per_body: u64,
    /// Where large bodies go, in private files that have no name.
    pub directory: PathBuf,
}

impl Default for BufferLimits {
    fn default() -> Self {
        Self { memory: 256 << 20, disk: 4 << 30, per_body: 1 << 30, directory: "/var/tmp".into() }
    }
}
