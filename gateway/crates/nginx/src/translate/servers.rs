//! A `server` block.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::Result;
use evenkeel_config::HostPattern;

use crate::model::access;
use crate::model::listen::Listen;
use crate::parse::directive::{Directive, Loss, printable};
use crate::parse::pcre::Regex;
use crate::parse::scope::Scope;
use crate::parse::values::accepted;
use crate::translate::context::Context;
use crate::translate::internal_locations;
use crate::translate::locations::Locations;
use crate::translate::maps;

pub struct Server<'a> {
    pub block: &'a Directive,
    pub scope: Scope<'a>,
    pub listens: Vec<Listen<'a>>,
    /// nginx's `$server_name`.
    pub name: &'a str,
    pub hosts: BTreeSet<HostPattern>,
    /// The names that no `host` can express, each with its place in nginx's order.
    pub patterns: Vec<((u8, isize), Rc<Regex>)>,
    pub locations: Locations<'a>,
    /// Its backends may name its internal locations.
    pub takes_redirects: bool,
}

impl<'a> Server<'a> {
    pub fn read(block: &'a Directive, http: &Scope<'a>, context: &Context<'_>) -> Result<Self> {
        let scope = http.enter(block.read().children());
        let (listens, locations) =
            (Listen::all_of(block, &scope)?, Locations::read(block, &scope, context)?);
        let directives = scope.all("server_name");
        let name = directives.first().map_or("", |names| names.first().trim_start_matches('.'));
        let mut server = Self {
            block,
            scope,
            listens,
            name,
            hosts: BTreeSet::new(),
            patterns: Vec::new(),
            locations,
            takes_redirects: internal_locations::takes_redirects(block),
        };
        for directive in directives {
            // These two are the customary ways to give a server no name.
            for name in directive.args.iter().filter(|name| !matches!(&***name, "_" | "")) {
                if server.add_name(name, directive, context)?.is_none() {
                    // Its requests go to the default server, past this one's rules.
                    let keeps_out = access::may_refuse(block) || access::is_guarded(&server.scope);
                    let text = format!(
                        "loses `{}`, which is no host name or needs backtracking",
                        printable(name)
                    );
                    directive.remark(if keeps_out { Loss::Access } else { Loss::Routing }, text);
                }
            }
        }
        Ok(server)
    }

    fn add_name(
        &mut self,
        name: &str,
        directive: &Directive,
        context: &Context<'_>,
    ) -> Result<Option<()>> {
        let trailing = maps::wildcard(name).filter(|_| name.ends_with(".*"));
        if let Some((rank, pcre)) =
            name.strip_prefix('~').map(|pcre| ((3, 0), pcre.into())).or(trailing)
        {
            return Ok(context
                .regex(&pcre, true, directive)?
                .map(|regex| self.patterns.push((rank, regex))));
        }
        let spellings = match name.strip_prefix('.') {
            Some(domain) => vec![domain.to_owned(), format!("*{name}")],
            None => vec![name.into()],
        };
        let hosts = spellings
            .iter()
            .map(|spelling| accepted(spelling).filter(|host| *host != HostPattern::Any));
        Ok(hosts.collect::<Option<Vec<_>>>().map(|hosts| self.hosts.extend(hosts)))
    }
}
