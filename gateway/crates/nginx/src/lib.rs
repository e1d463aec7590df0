//! Translates an nginx or Tengine configuration, for `evenkeel import-nginx`.
//!
//! The files become one tree of directives. Each translator marks the directives that it reads and
//! says what it loses of them; [`report`] then lists those remarks and every directive left unread,
//! so that nothing can be dropped in silence.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod access;
mod balancing;
mod certificates;
mod directive;
mod files;
mod headers;
mod health_check;
mod hosts;
mod includes;
mod listen;
mod listeners;
mod location_handler;
mod locations;
mod pools;
mod process;
mod proxy_pass;
mod redirect;
mod report;
mod routes;
mod scope;
mod servers;
mod syntax;
mod target;
mod upstream;
mod values;
mod yaml;

use std::path::Path;

use anyhow::{Context, Result};
use evenkeel_config::Config;

use self::certificates::Certificates;
use self::directive::Directive;
use self::listeners::Listeners;
use self::pools::Pools;
use self::scope::Scope;
use self::servers::Server;
use self::yaml::Map;

pub struct Import {
    /// `None` if no route comes of the file.
    pub yaml: Option<String>,
    /// A line for each directive that is changed or dropped.
    pub report: String,
    pub lost_access_rules: usize,
}

/// `conf_dir` is where nginx.conf is, for relative paths.
pub fn import(file: &Path, conf_dir: Option<&Path>) -> Result<Import> {
    let files = files::Files::open(file, conf_dir)?;
    let tree = includes::expand(&files)?;
    let yaml = translate(&tree, &files.directory)?;
    let mut report = report::Report::of(&tree);
    if yaml.is_some() && tree.iter().all(|directive| directive.name != "http") {
        report.text += "note: this file has no `http` block; access rules, limits and timeouts \
            that it inherits from nginx.conf were not read\n";
    }
    Ok(Import { yaml, report: report.text, lost_access_rules: report.lost_access_rules })
}

/// `None` if no route comes of it.
fn translate(tree: &[Directive], directory: &Path) -> Result<Option<String>> {
    // A site's own file is written as the inside of `http`.
    let http = tree.iter().find(|directive| directive.name == "http");
    let http = http.map_or(tree, |http| http.read().children());
    let scope = Scope::new(http);
    let certificates = Certificates::new(directory);
    let mut pools = Pools::new(http, &certificates)?;
    let blocks = http.iter().filter(|directive| directive.name == "server" && directive.is_block());
    let servers: Vec<_> =
        blocks.map(|block| Server::read(block, &scope, &mut pools)).collect::<Result<_>>()?;
    let listeners = Listeners::choose(&servers)?;
    let routes = routes::build(&servers, &listeners, &mut pools)?;
    if routes.is_empty() {
        return Ok(None);
    }
    let document = Map::default()
        .with("server", process::settings(&scope, &listeners)?)
        .with("listeners", listeners.to_yaml(&certificates)?)
        .with("routes", routes)
        .always("pools", pools.into_yaml());

    // Certificates that cannot be read here have been reported, and must not hide other faults.
    let checked =
        if certificates.are_usable() { document.clone() } else { document.without("tls", 2) };
    Config::parse(checked.to_document().as_bytes(), Path::new(""))
        .context("the result would not be a valid configuration")?;
    Ok(Some(document.to_document()))
}
