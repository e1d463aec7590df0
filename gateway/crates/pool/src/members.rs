//! Who is in a pool: what sources list and operators override, each backend's long-lived record,
//! and a backend's place in one snapshot. This folder may use `stats`.

pub mod backend;
pub mod handover;
pub mod member;
pub mod overrides;
pub mod passive_health;
pub mod source_state;
