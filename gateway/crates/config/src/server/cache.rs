//! `server.cache`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::values::forms::Size;

type Bytes = Size<0, { 1 << 50 }>;

/// The room for stored responses. It is used once a route has `cache`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CacheLimits {
    /// The memory for all stored responses together. The least recently used make room.
    #[serde(with = "Bytes")]
    pub size: u64,
    /// A response with a larger body is passed on, and not stored.
    #[serde(with = "Bytes")]
    pub max_object: u64,
}

impl Default for CacheLimits {
    fn default() -> Self {
        Self { size: 256 << 20, max_object: 8 << 20 }
    }
}
