//! nginx's syntax: from files to one tree of directives, with its inheritance, values and regexes.
//! This folder uses only `yaml`.

pub mod directive;
pub mod files;
pub mod includes;
pub mod pcre;
pub mod regex_samples;
pub mod scope;
mod syntax;
pub mod values;
