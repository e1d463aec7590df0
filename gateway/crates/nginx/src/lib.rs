//! Translates an nginx or Tengine configuration, for `evenkeel import-nginx`.
//!
//! The files become one tree of directives. Each translator marks the directives that it reads and
//! says what it loses of them; [`Report`] then lists those remarks and every directive left unread,
//! so that nothing can be dropped in silence. Routes come from running nginx's own procedure on whole
//! classes of requests: see `model::requests` and `translate::phases`.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod emit;
mod model;
mod parse;
mod pools;
mod translate;
mod yaml;

use std::path::Path;

use anyhow::{Context as _, Result};
use evenkeel_config::Config;

pub use self::emit::report::Report;
use self::emit::{listeners, process, routes, sharing, stream};
use self::model::certificates::Certificates;
use self::parse::directive::Directive;
use self::parse::scope::Scope;
use self::parse::{files, includes};
use self::translate::cache;
use self::translate::context::Context;
use self::translate::servers::Server;
use self::yaml::Map;

pub struct Import {
    /// `None` if no listener comes of the file.
    pub yaml: Option<String>,
    pub report: Report,
}

/// `conf_dir` is where nginx.conf is, for relative paths.
pub fn import(file: &Path, conf_dir: Option<&Path>) -> Result<Import> {
    let files = files::Files::open(file, conf_dir)?;
    let tree = includes::expand(&files)?;
    let yaml = translate(&tree, &files.directory)?;
    let mut report = Report::of(&tree);
    if yaml.is_some() && tree.iter().all(|directive| !matches!(&*directive.name, "http" | "stream"))
    {
        report.text += "note: this file has no `http` block; access rules, limits and timeouts \
            that it inherits from nginx.conf were not read\n";
    }
    Ok(Import { yaml, report })
}

/// `None` if no listener comes of it.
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
    let mut routes = routes::build(&servers, &listeners, &context)?;
    let listeners =
        listeners.iter().map(|listener| listener.to_yaml(routes.name_listeners, &certificates));
    let mut listeners = listeners.collect::<Result<Vec<_>>>()?;
    let mut pools = context.pools.into_inner().into_yaml(&mut routes.all);
    for block in tree.iter().filter(|directive| directive.name == "stream") {
        listeners.extend(stream::read(block, &certificates, &mut pools)?);
    }
    if listeners.is_empty() {
        return Ok(None);
    }
    let head = Map::default()
        .with("server", process::settings(&servers)?.with("cache", cache::limits(&scope)?))
        .with("listeners", listeners);
    let shared = sharing::share(&mut routes.all);
    let document = head.with("x-shared", shared).with("routes", routes.all).with("pools", pools);

    // Files that cannot be read here have been reported, and must not hide other faults.
    let checked = match certificates.are_usable() {
        true => document.clone(),
        false => document.without("tls", 2).without("basic_auth", 2),
    };
    Config::parse(checked.to_document().as_bytes(), Path::new(""))
        .context("the result would not be a valid configuration")?;
    Ok(Some(document.to_document()))
}
