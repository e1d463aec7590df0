//! Translates an nginx or Tengine configuration, for `evenkeel import-nginx`.
//!
//! The files become one tree of directives. Each translator marks the directives that it reads and
//! says what it loses of them; [`report`] then lists those remarks and every directive left unread,
//! so that nothing can be dropped in silence. Routes come from running nginx's own procedure on whole
//! classes of requests: see [`requests`] and [`phases`].

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod access;
mod address_rules;
mod balancing;
mod certificates;
mod context;
mod directive;
mod files;
mod handler;
mod headers;
mod health_check;
mod includes;
mod listen;
mod listener_tls;
mod listeners;
mod locations;
mod maps;
mod order;
mod pcre;
mod phases;
mod pools;
mod process;
mod proxy_pass;
mod rate_limit;
mod real_ip;
mod regex_samples;
mod report;
mod requests;
mod response_rewrites;
mod routes;
mod scope;
mod script;
mod servers;
mod static_files;
mod sticky;
mod syntax;
mod target;
mod upstream;
mod value;
mod values;
mod variables;
mod yaml;

use std::path::Path;

use anyhow::{Context as _, Result};
use evenkeel_config::Config;

use self::certificates::Certificates;
use self::context::Context;
use self::directive::Directive;
pub use self::report::Report;
use self::scope::Scope;
use self::servers::Server;
use self::yaml::Map;

pub struct Import {
    /// `None` if no route comes of the file.
    pub yaml: Option<String>,
    pub report: Report,
}

/// `conf_dir` is where nginx.conf is, for relative paths.
pub fn import(file: &Path, conf_dir: Option<&Path>) -> Result<Import> {
    let files = files::Files::open(file, conf_dir)?;
    let tree = includes::expand(&files)?;
    let yaml = translate(&tree, &files.directory)?;
    let mut report = Report::of(&tree);
    if yaml.is_some() && tree.iter().all(|directive| directive.name != "http") {
        report.text += "note: this file has no `http` block; access rules, limits and timeouts \
            that it inherits from nginx.conf were not read\n";
    }
    Ok(Import { yaml, report })
}

/// `None` if no route comes of it.
fn translate(tree: &[Directive], directory: &Path) -> Result<Option<String>> {
    // A site's own file is written as the inside of `http`.
    let http = tree.iter().find(|directive| directive.name == "http");
    let http = http.map_or(tree, |http| http.read().children());
    let scope = Scope::new(http);
    let certificates = Certificates::new(directory);
    let context = Context::new(http, &certificates)?;
    let blocks = http.iter().filter(|directive| directive.name == "server" && directive.is_block());
    let servers: Vec<_> =
        blocks.map(|block| Server::read(block, &scope, &context)).collect::<Result<_>>()?;
    let listeners = listeners::choose(&servers)?;
    let routes = routes::build(&servers, &listeners, &context)?;
    if routes.all.is_empty() {
        return Ok(None);
    }
    let listeners =
        listeners.iter().map(|listener| listener.to_yaml(routes.name_listeners, &certificates));
    let pools = context.pools.into_inner().into_yaml(&routes.all);
    let document = Map::default()
        .with("server", process::settings(&servers)?)
        .with("listeners", listeners.collect::<Result<Vec<_>>>()?)
        .with("routes", routes.all)
        .with("pools", pools);

    // Files that cannot be read here have been reported, and must not hide other faults.
    let checked = match certificates.are_usable() {
        true => document.clone(),
        false => document.without("tls", 2).without("basic_auth", 2),
    };
    Config::parse(checked.to_document().as_bytes(), Path::new(""))
        .context("the result would not be a valid configuration")?;
    Ok(Some(document.to_document()))
}
