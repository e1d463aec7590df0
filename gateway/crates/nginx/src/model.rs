//! What the translation reasons about: classes of requests, values with variables, handlers,
//! addresses and the files that directives name. This folder may use `parse` and `yaml`.

pub mod access;
pub mod certificates;
pub mod compression;
pub mod condition;
pub mod handler;
pub mod listen;
pub mod liveness;
pub mod requests;
pub mod target;
pub mod value;
pub mod variables;
