//! A server's locations as prefixes of whole segments, and what is lost on the way.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;

use crate::access;
use crate::directive::{Directive, Loss};
use crate::location_handler::{Action, LocationHandler, ServerContext};
use crate::pools::Pools;
use crate::scope::Scope;
use crate::target::Target;

/// In one server. Each regex is held against the prefixes.
const MAX_LOCATIONS: usize = 10_000;

/// By a route's `path`: percent-encoded, without a final slash, and empty for the root.
pub type LocationHandlers<'a> = BTreeMap<String, LocationHandler<'a>>;

/// `path` and its ancestors, the longest first.
pub fn prefixes(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}

/// The place whose route would take `path`.
pub fn covering<'a, 'b>(
    places: &'b LocationHandlers<'a>,
    path: &str,
) -> Option<&'b LocationHandler<'a>> {
    prefixes(path).find_map(|prefix| places.get(prefix))
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Prefix,
    Exact,
    Regex,
    Named,
}

struct Location<'a> {
    block: &'a Directive,
    kind: Kind,
    text: &'a str,
    /// The route's path of the location around it.
    parent: Option<String>,
    scope: Scope<'a>,
}

pub fn read<'a>(
    server: &ServerContext<'a, '_>,
    pools: &mut Pools<'_>,
) -> Result<LocationHandlers<'a>> {
    let mut all = Vec::new();
    flatten(server.block, server.scope, None, &mut all)?;
    // `/a` and `/a/` make the same route, and the second has nearly all of its requests.
    all.sort_by_key(|location| (location.kind != Kind::Prefix, !location.text.ends_with('/')));
    let mut places = LocationHandlers::new();
    for location in &all {
        let Location { block, text, scope, .. } = location;
        let path = route_path(text);
        match location.kind {
            Kind::Named => {}
            Kind::Regex => location.drop_regex(&places),
            _ if !text.starts_with('/') => {
                block.remark(Loss::Dropped, "does not start with /");
            }
            Kind::Prefix if !places.contains_key(&path) => {
                let place = LocationHandler::read(block, text, scope, server, pools)?;
                if matches!(place.action, Action::Refuse | Action::Other) {
                    block.remark(Loss::Dropped, "has no proxy or redirect that carries over");
                } else {
                    block.read();
                }
                if !text.ends_with('/') {
                    let is_closed = matches!(place.action, Action::Refuse | Action::Guarded(..));
                    let keeps_out = is_closed || location.loss_if_bypassed() == Loss::Access;
                    let loss = if keeps_out { Loss::Access } else { Loss::Changed };
                    block.remark(loss, "matches whole segments, so not longer names");
                }
                places.insert(path, place);
            }
            Kind::Prefix | Kind::Exact => location.drop_exact(path, &mut places)?,
        }
    }
    Ok(places)
}

fn flatten<'a>(
    outer: &'a Directive,
    scope: &Scope<'a>,
    parent: Option<&str>,
    all: &mut Vec<Location<'a>>,
) -> Result<()> {
    for block in outer.children().iter().filter(|child| child.name == "location") {
        let (kind, text) = match block.words()[..] {
            ["=", text] => (Kind::Exact, text),
            ["^~", text] => (Kind::Prefix, text),
            ["~" | "~*", text] => (Kind::Regex, text),
            [text] if text.starts_with('~') => (Kind::Regex, text),
            [text] if text.starts_with('@') => (Kind::Named, text),
            [text] if text.starts_with('=') => (Kind::Exact, &text[1..]),
            [""] => (Kind::Prefix, "/"),
            [text] => (Kind::Prefix, text.trim_start_matches("^~")),
            _ => return Err(block.invalid("takes a path, perhaps after =, ^~, ~ or ~*")),
        };
        if all.len() >= MAX_LOCATIONS {
            return Err(block.invalid(format!("exceeds the limit of {MAX_LOCATIONS} in a server")));
        }
        let scope = scope.enter(block.children());
        if kind == Kind::Prefix {
            flatten(block, &scope, Some(&route_path(text)), all)?;
        }
        all.push(Location { block, kind, text, parent: parent.map(str::to_owned), scope });
    }
    Ok(())
}

impl<'a> Location<'a> {
    /// Whether `place` would pass this location's requests on, and not as it does.
    fn differs_from(&self, place: &LocationHandler<'_>) -> Result<bool> {
        let Some(proxy) = place.open_proxy() else { return Ok(false) };
        let intervenes = ["if", "limit_except", "location", "return", "rewrite", "try_files"];
        let is_direct = access::guards(&self.scope).is_empty()
            && intervenes.iter().all(|name| self.block.child(name).is_none());
        let target = Target::directive_in(self.block).map(Target::parse).transpose()?.flatten();
        let is_alike = target.is_some_and(|target| {
            target.authority == proxy.upstream && target.uri.is_none_or(|uri| uri == self.text)
        });
        Ok(!is_direct || !is_alike || proxy.strips_prefix)
    }

    /// What is lost when another location's backend gets this one's requests.
    fn loss_if_bypassed(&self) -> Loss {
        let refuses = access::may_refuse(self.block) || !access::guards(&self.scope).is_empty();
        let diverts =
            self.kind == Kind::Regex && self.block.children().iter().any(access::may_divert);
        if refuses || diverts { Loss::Access } else { Loss::Dropped }
    }

    fn drop_regex(&self, places: &LocationHandlers<'_>) {
        let is_in_reach = |path: &str, place: &LocationHandler<'_>| match self.parent.as_deref() {
            Some(parent) => prefixes(path).any(|prefix| prefix == parent),
            None => !place.source.first().starts_with("^~"),
        };
        let mut open = places.iter().filter(|(_, place)| place.open_proxy().is_some());
        match open.find(|(path, place)| is_in_reach(path, place)) {
            Some((_, taker)) => {
                let taker = taker.source.title();
                let text = format!("is a regex: its requests may reach the backend of `{taker}`");
                self.block.remark(self.loss_if_bypassed(), text);
            }
            None => self.block.remark(Loss::Dropped, "is a regex, and routes match prefixes"),
        }
    }

    /// Also for a prefix whose route is taken, which leaves it little more than its own path.
    fn drop_exact(&self, path: String, places: &mut LocationHandlers<'a>) -> Result<()> {
        let why = match self.kind {
            Kind::Exact => "is exact, and routes match prefixes",
            _ => "would have the same route as another",
        };
        match covering(places, &path) {
            Some(taker) if self.differs_from(taker)? => {
                if places.contains_key(&path) {
                    let taker = taker.source.title();
                    let text = format!("{why}: its requests reach the backend of `{taker}`");
                    self.block.remark(self.loss_if_bypassed(), text);
                    return Ok(());
                }
                let refuses = self.loss_if_bypassed() == Loss::Access;
                let action = if refuses { Action::Refuse } else { Action::Other };
                let upgrade = taker.upgrade.clone();
                places.insert(path, LocationHandler { source: self.block, action, upgrade });
            }
            _ => {}
        }
        self.block.remark(Loss::Dropped, why);
        Ok(())
    }
}

/// A location is written decoded, and a route as a client sends it.
fn route_path(location: &str) -> String {
    let mut path = String::new();
    for byte in location.trim_end_matches('/').bytes() {
        if byte.is_ascii_graphic() && !b"%?#*".contains(&byte) {
            path.push(byte.into());
        } else {
            let _ = write!(path, "%{byte:02X}");
        }
    }
    path
}
