//! From a request's head to its route, its guards and its driver. Routing counts nothing and never waits.
//!
//! The `router` holds the routes in force, and `decision` asks it about one request.

pub mod challenges;
pub mod client;
pub mod cors;
pub mod decision;
pub mod fast_path;
pub mod identity;
mod internal;
pub mod limits;
mod linked_pools;
pub mod loose_path;
pub mod loose_prefix;
pub mod loose_table;
pub mod matching;
pub mod path_check;
mod pool_choice;
pub mod pool_ref;
pub mod recent_matches;
pub mod regex_filter;
pub mod render;
pub mod route;
pub mod route_groups;
pub mod route_match;
pub mod route_slots;
pub mod route_table;
pub mod router;
pub mod variables;
