//! The life of the process: readiness, signals, the upgrade, the drain, and what systemd is told of
//! them. This folder may use `listen` and `reload`.

pub mod drain;
pub mod readiness;
pub mod signals;
pub mod systemd;
pub mod upgrade;
