//! A split's `rollback`. `comparison` holds the statistics and `judge` the rule that decides, with no clock
//! or lock, so that the simulator can run them. `watch` connects a judge to requests and to the shares.

mod comparison;
pub mod finding;
pub mod judge;
pub mod watch;
