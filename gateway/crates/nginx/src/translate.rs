//! What nginx would do with each class of requests: servers, locations, the phases, and a file for
//! each family of directives. This folder may use `pools`, `model`, `parse` and `yaml`.

pub mod address_rules;
pub mod cache;
mod charset;
pub mod context;
mod cookie_flags;
mod gzip;
mod headers;
mod internal_locations;
mod limits;
mod locations;
mod maps;
pub mod phases;
pub mod preread;
mod proxy_pass;
mod response_rewrites;
mod script;
pub mod servers;
mod static_files;
