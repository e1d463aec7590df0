//! Paths of certificates, keys and password files, tried with the configuration's own loader.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use evenkeel_config::Config;

use crate::parse::directive::{Directive, Loss};
use crate::parse::scope::Scope;
use crate::yaml::Map;

pub struct Certificates<'a> {
    directory: &'a Path,
    /// What the loader said of each set of files, if it refused them.
    faults: RefCell<HashMap<Map, Option<String>>>,
}

impl<'a> Certificates<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self { directory, faults: RefCell::default() }
    }

    /// Whether all the files named so far load on this machine.
    pub fn are_usable(&self) -> bool {
        self.faults.borrow().values().all(Option::is_none)
    }

    /// `cert` and `key`, from the directive `name` and its `NAME_key`.
    pub fn pair(&self, scope: &Scope<'_>, name: &str) -> Result<Option<Map>> {
        let (certs, keys) = (scope.all(name), scope.all(&format!("{name}_key")));
        for further in certs.iter().skip(1).chain(keys.iter().skip(1)) {
            further.remark(Loss::Dropped, "is not the first, and a name has one certificate");
        }
        let Some(cert) = certs.first() else { return Ok(None) };
        let key = keys.first().ok_or_else(|| cert.invalid(format!("has no `{name}_key`")))?;
        let paths = self.path(cert)?.zip(self.path(key)?);
        let pair = paths.map(|(cert, key)| Map::default().with("cert", cert).with("key", key));
        Ok(pair.inspect(|files| self.check_readable(files, cert)))
    }

    pub fn ca(&self, directive: &Directive) -> Result<Option<Map>> {
        let ca = self.path(directive)?.map(|path| Map::default().with("ca", path));
        Ok(ca.inspect(|files| self.check_readable(files, directive)))
    }

    /// The `file` of `basic_auth`.
    pub fn users(&self, directive: &Directive) -> Result<Map> {
        let file = Map::default().with("file", self.absolute(directive.only()?));
        directive
            .remark(Loss::Changed, "is read at the start and in each reload, not for each request");
        let route = Map::default().with("pool", "p").with("basic_auth", file.clone());
        self.check(&file, route, Map::default(), directive);
        Ok(file)
    }

    /// The YAML may be saved anywhere.
    pub fn absolute(&self, path: &str) -> String {
        self.directory.join(path).to_string_lossy().into_owned()
    }

    /// For a TLS listener whose certificate is not known.
    pub fn placeholder(&self, listen: &Directive) -> Map {
        let text = "has no certificate that carries over; put yours for site.pem and site.key";
        listen.remark(Loss::Changed, text);
        let files = Map::default().with("cert", "site.pem").with("key", "site.key");
        self.faults.borrow_mut().insert(files.clone(), Some(text.into()));
        files
    }

    fn path(&self, directive: &Directive) -> Result<Option<String>> {
        let text = directive.only()?;
        let is_special = ["data:", "engine:", "store:"].iter().any(|kind| text.starts_with(kind));
        if is_special || text.contains('$') {
            directive.remark(Loss::Dropped, "is not the fixed name of a file");
            return Ok(None);
        }
        Ok(Some(self.absolute(text)))
    }

    fn check_readable(&self, files: &Map, directive: &Directive) {
        self.check(
            files,
            Map::default().with("pool", "p"),
            Map::default().with("tls", files.clone()),
            directive,
        );
    }

    /// Loads a configuration of `route` and a pool with `settings`, one of which names `files`.
    fn check(&self, files: &Map, route: Map, settings: Map, directive: &Directive) {
        let pools = Map::default().with("p", settings.with("backends", vec!["a:1"]));
        self.load(files, Map::default(), route, pools, directive);
    }

    /// Reports on `directive` if a listener with this `tls` would not load.
    pub fn check_listener(&self, tls: &Map, directive: &Directive) {
        let listener = Map::default().with("tls", tls.clone());
        let route = Map::default().always("respond", Map::default());
        self.load(tls, listener, route, Map::default(), directive);
    }

    fn load(&self, files: &Map, listener: Map, route: Map, pools: Map, directive: &Directive) {
        let load = || {
            let document = (Map::default())
                .with("listeners", vec![listener.with("address", "127.0.0.1:0")])
                .with("routes", vec![route])
                .with("pools", pools);
            let error =
                Config::parse(document.to_document().as_bytes(), Path::new("")).err()?.to_string();
            let cause = ["pools.p.tls.", "basic_auth.", "].tls."]
                .iter()
                .find_map(|key| error.split_once(key));
            Some(cause.map_or(&*error, |(_, cause)| cause).to_owned())
        };
        if let Some(fault) = self.faults.borrow_mut().entry(files.clone()).or_insert_with(load) {
            let text = format!("is kept, but `evenkeel check` fails until it loads ({fault})");
            directive.remark(Loss::Changed, text);
        }
    }
}
