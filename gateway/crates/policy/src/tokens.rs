//! JSON Web Tokens: whether one is genuine, and what it says. `admission/jwt.rs` is the guard that asks.
//!
//! A `key_source` holds one provider's keys, which the gateway reads for it. This folder uses no other.

pub mod claims;
pub mod fault;
pub mod key_source;
pub mod key_sources;
mod signed_token;
mod verified_tokens;
