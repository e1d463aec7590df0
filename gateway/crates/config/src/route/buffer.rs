//! A route's `buffer`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which of a route's bodies the gateway holds, so that slow clients do not keep backends busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RouteBuffer {
    /// Whether to read a request's body whole before a backend is chosen.
    pub request: Buffering,
    /// Whether to hold the part of a response that the client cannot take yet.
    pub response: Buffering,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Buffering {
    /// Buffer, unless the body looks like a stream.
    #[default]
    Auto,
    /// Buffer even what looks like a stream.
    Always,
    /// Stream every body.
    Never,
}
