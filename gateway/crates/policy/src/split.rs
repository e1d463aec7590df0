//! How a route divides its requests among pools: the shares in force, each route's turns, and the
//! rollback of a pool that does clearly worse. This folder uses no other of the crate's.

pub mod rollback;
pub mod shares;
pub mod turns;
