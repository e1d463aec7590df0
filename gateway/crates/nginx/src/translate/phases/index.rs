//! nginx asks for a directory's index by an internal redirect, which another location may take. Served as a
//! file, `index.php` would show its source, and a guarded page would be open.

use anyhow::Result;

use super::Phases;
use crate::model::access;
use crate::model::handler::Files;
use crate::model::requests::Requests;
use crate::model::value::Value;
use crate::parse::directive::{Directive, Loss};
use crate::translate::locations::{Kind, Location};
use crate::translate::static_files;

/// Whether `taker` serves the file that `location` would, to the same clients.
fn is_alike(taker: &Location<'_>, location: &Location<'_>) -> bool {
    let does_more = |child: &Directive| {
        let tries_another_name = child.name == "try_files" && child.first() != "$uri";
        tries_another_name
            || child.name.ends_with("_pass")
            || matches!(&*child.name, "alias" | "return" | "rewrite")
    };
    let root = |scope| static_files::directive(scope).map(Directive::first);
    let has_own_guards = access::may_refuse(taker.block) && taker.block.child("internal").is_none();
    !taker.block.children().iter().any(does_more)
        && !has_own_guards
        && access::adds_no_rule(&access::rules(&taker.scope), &access::rules(&location.scope))
        && root(&taker.scope) == root(&location.scope)
}

impl<'s, 'a> Phases<'s, 'a> {
    /// Takes out of `files` each index that another location would treat differently, in any directory.
    pub(super) fn check_index(
        &self,
        files: &mut Files,
        location: &Location<'a>,
        requests: &Requests,
    ) -> Result<()> {
        let directory = match location.kind {
            // Such a request is only redirected to the directory.
            Kind::Exact if !location.text.ends_with('/') => return Ok(()),
            Kind::Exact | Kind::Prefix => location.text.trim_end_matches('/'),
            _ => "",
        };
        for name in std::mem::take(&mut files.index) {
            let taker = self.taker(format!("{directory}/{name}"), requests)?.filter(|taker| {
                !taker.block.is(location.block)
                    && (location.kind != Kind::Regex
                        || taker.kind == Kind::Regex && !taker.text.starts_with('^'))
            });
            let rival = match taker.filter(|taker| !is_alike(taker, location)) {
                None => self.rival_below(directory, &name, location, requests)?,
                rival => rival,
            };
            if let Some(rival) = rival {
                let text = format!("serves no index that `{}` would take", rival.block.title());
                location.block.remark(Loss::Routing, text);
                continue;
            }
            if let Some(Location { block, .. }) = taker
                && block.child("add_header").or(block.child("expires")).is_some()
            {
                block.remark(
                    Loss::Changed,
                    "gives its headers only to a request by name, not for a directory",
                );
            }
            files.index.push(name);
        }
        Ok(())
    }

    /// A location unlike `location` that takes the index `name` of one of its subdirectories.
    fn rival_below(
        &self,
        top: &str,
        name: &str,
        location: &Location<'a>,
        requests: &Requests,
    ) -> Result<Option<&'s Location<'a>>> {
        let samples = self.samples.get_or_init(|| self.server.locations.samples());
        self.context.spend(samples.len() / 8, location.block)?;
        for (rival, sample) in samples {
            let parent = sample.rsplit_once('/').map_or("", |(parent, _)| parent);
            // A regex may match anywhere in a path.
            let tops = ["", top, "/", &format!("{top}/")].map(str::to_owned);
            for top in &tops[..if rival.kind == Kind::Regex { 4 } else { 1 }] {
                let directory = format!("{top}{parent}/");
                let index = format!("{directory}{name}");
                if directory.starts_with('/')
                    && rival.matches(&index)
                    && !is_alike(rival, location)
                    && self
                        .taker(directory, requests)?
                        .is_some_and(|own| own.block.is(location.block))
                    && self.taker(index, requests)?.is_some_and(|own| own.block.is(rival.block))
                    && !rival.block.is(location.block)
                {
                    return Ok(Some(rival));
                }
            }
        }
        Ok(None)
    }

    fn taker(&self, path: String, requests: &Requests) -> Result<Option<&'s Location<'a>>> {
        let mut probe = Requests::all(requests.arrival.clone());
        probe.uri = Value::text(path);
        self.server.locations.taker(probe, self.context)
    }
}
