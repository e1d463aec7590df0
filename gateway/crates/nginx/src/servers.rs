//! A `server` block.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use evenkeel_config::HostPattern;

use crate::access;
use crate::directive::{Directive, Loss, printable};
use crate::listen::{Listen, Reach};
use crate::location_handler::{Action, LocationHandler, Script, ServerContext};
use crate::locations::{self, LocationHandlers};
use crate::pools::Pools;
use crate::redirect::Site;
use crate::scope::Scope;
use crate::values::accepted;

pub struct Server<'a> {
    pub block: &'a Directive,
    pub scope: Scope<'a>,
    pub listens: Vec<Listen<'a>>,
    pub hosts: BTreeSet<HostPattern>,
    places: LocationHandlers<'a>,
    by_host: HashMap<HostPattern, LocationHandler<'a>>,
}

impl<'a> Server<'a> {
    pub fn read(block: &'a Directive, http: &Scope<'a>, pools: &mut Pools<'_>) -> Result<Self> {
        let scope = http.enter(block.read().children());
        let listens = Listen::all_of(block, &scope)?;
        let names = scope.all("server_name");
        // The requests for a lost name go to the default server, past this one's rules.
        let keeps_out = access::may_refuse(block) || !access::guards(&scope).is_empty();
        let hosts = read_names(&names, if keeps_out { Loss::Access } else { Loss::Dropped });
        let site = Site {
            name: names.first().map_or("", |names| names.first().trim_start_matches('.')).into(),
            has_tls: listens.iter().any(|listen| listen.is_tls),
            has_plain: listens.iter().any(|listen| !listen.is_tls),
        };
        let script = Script::read(block, None, &hosts, &site, &scope)?;
        let mut places = match &script.answer {
            Some(answer) => {
                let place = LocationHandler { upgrade: script.upgrade.clone(), ..answer.clone() };
                LocationHandlers::from([(String::new(), place)])
            }
            None => {
                let server = ServerContext { block, scope: &scope, site: &site, script: &script };
                locations::read(&server, pools)?
            }
        };
        // Where no location matches, nginx looks for a file, and never at another server.
        let files =
            LocationHandler { source: block, action: Action::Other, upgrade: script.upgrade };
        places.entry(String::new()).or_insert(files);
        Ok(Self { block, scope, listens, hosts, places, by_host: script.by_host })
    }

    /// There is always one for the root.
    pub fn places(&self, host: &HostPattern) -> Cow<'_, LocationHandlers<'a>> {
        match self.by_host.get(host) {
            Some(place) => Cow::Owned(LocationHandlers::from([(String::new(), place.clone())])),
            None => Cow::Borrowed(&self.places),
        }
    }

    pub fn acts_like(&self, other: &Self, host: &HostPattern) -> bool {
        let (own, others) = (self.places(host), other.places(host));
        std::ptr::eq(self, other)
            || own.keys().eq(others.keys())
                && own.values().zip(others.values()).all(|(a, b)| a.action == b.action)
    }

    pub fn has_backend(&self) -> bool {
        self.places.values().any(LocationHandler::has_backend)
    }

    pub fn has_routes(&self) -> bool {
        let redirects = |place: &LocationHandler<'_>| {
            place.upgrade.is_some() || matches!(place.action, Action::Redirect(..))
        };
        self.has_backend() || !self.by_host.is_empty() || self.places.values().any(redirects)
    }

    pub fn reach(&self) -> Reach {
        self.listens.iter().map(Listen::reach).min().unwrap_or(Reach::Loopback)
    }
}

fn read_names(directives: &[&Directive], loss: Loss) -> BTreeSet<HostPattern> {
    let mut hosts = BTreeSet::new();
    for &directive in directives {
        // These two are the customary ways to give a server no name.
        for name in directive.args.iter().filter(|name| !matches!(&***name, "_" | "")) {
            let spellings = match name.strip_prefix('.') {
                Some(domain) => vec![domain.to_owned(), format!("*{name}")],
                None => vec![name.clone()],
            };
            for spelling in spellings {
                match accepted(&spelling) {
                    Some(HostPattern::Any) | None => {
                        let name = printable(name);
                        let text = format!("loses `{name}`: a host is exact or starts with `*.`");
                        directive.remark(loss, text);
                    }
                    Some(host) => hosts.extend([host]),
                }
            }
        }
    }
    hosts
}
