//! The results: the `routes`, `listeners` and `server` sections, and the report of what was lost.
//! This folder may use every other, and none uses it.

mod alternatives;
mod listener_tls;
pub mod listeners;
mod order;
pub mod process;
mod real_ip;
pub mod report;
pub mod routes;
pub mod sharing;
pub mod stream;
