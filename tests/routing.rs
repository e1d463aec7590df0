//! Which route takes a request, and what its guards, edits and action do. These tests use the
//! harness, and `cli::commands` to run a subcommand.

mod actions;
mod auth_refusals;
pub mod compression;
mod cookie_flags;
mod cors;
mod discarded_bodies;
mod files;
mod guards;
mod intercepted_errors;
mod internal_routes;
mod jwt;
mod jwt_keys;
mod limits;
mod mirrors;
mod new_paths;
pub mod recipes;
mod response_headers;
mod rollback;
mod routes;
mod share_edits;
mod shared_limits;
mod split_failover;
mod split_overrides;
