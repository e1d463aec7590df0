//! From text to serde types: the tree with its line numbers, includes, variables and the reader.
//!
//! This folder uses `diagnostics`. `unknown_key` alone looks upward, at the schema of the whole
//! file, to say where a misplaced key belongs.

pub mod document;
pub mod environment;
pub mod include;
mod reader;
mod unknown_key;
