//! A server's locations, and the order in which nginx searches them.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use crate::model::access;
use crate::model::requests::{Requests, Test};
use crate::parse::directive::{Directive, Loss};
use crate::parse::regex_samples;
use crate::parse::scope::Scope;
use crate::translate::context::Context;

/// In one server.
const MAX_LOCATIONS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Exact,
    Prefix,
    Regex,
    Named,
    /// The server itself, where no location matches.
    Server,
}

pub struct Location<'a> {
    pub block: &'a Directive,
    pub kind: Kind,
    pub text: &'a str,
    pub scope: Scope<'a>,
    test: Option<Test>,
    /// Written with `^~`.
    skips_regexes: bool,
    /// A prefix whose requests do not simply try the regexes and then stay with it. A longer prefix under
    /// such a one must be tried before that one.
    is_searched_apart: bool,
    /// Exact ones, then prefixes from the longest, then regexes in order.
    nested: Vec<Location<'a>>,
}

/// Where some of the requests end up.
pub enum Found<'l, 'a> {
    Location(&'l Location<'a>),
    /// They lack only the final slash of a location that passes requests on.
    WithoutSlash(&'l Location<'a>),
}

pub struct Locations<'a> {
    server: Location<'a>,
    pub named: HashMap<&'a str, Location<'a>>,
}

impl<'a> Locations<'a> {
    pub fn read(server: &'a Directive, scope: &Scope<'a>, context: &Context<'_>) -> Result<Self> {
        let (named, nested): (Vec<_>, Vec<_>) = read_level(server, scope, context, &mut 0)?
            .into_iter()
            .partition(|l| l.kind == Kind::Named);
        let server = Location { nested, ..Location::new(server, Kind::Server, "", scope.clone()) };
        Ok(Self {
            server,
            named: named.into_iter().map(|location| (location.text, location)).collect(),
        })
    }

    /// The server's own, and that of each location at any depth.
    pub fn scopes(&self) -> impl Iterator<Item = &Scope<'a>> {
        let roots = std::iter::once(&self.server).chain(self.named.values());
        roots.flat_map(Location::subtree).map(|location| &location.scope)
    }

    /// The parts come in the order in which they are to be matched.
    pub fn search(
        &self,
        requests: Requests,
        context: &Context<'_>,
    ) -> Result<Vec<(Requests, Found<'_, 'a>)>> {
        let mut found = Vec::new();
        self.server.search(requests, &[], context, &mut found)?;
        Ok(found)
    }

    /// With a path that each matches, the locations that could match a file and not its directory.
    pub fn samples(&self) -> Vec<(&Location<'a>, String)> {
        let mut all = Vec::new();
        for location in self.server.subtree() {
            let paths = match &location.test {
                Some(Test::Matches(regex)) => regex_samples::samples(regex.compiled.0.as_str()),
                _ => vec![location.text.into()],
            };
            all.extend(paths.into_iter().map(|path| (location, path)));
        }
        all.retain(|(location, path)| location.kind == Kind::Regex || !path.ends_with('/'));
        all
    }

    /// For requests whose path is fixed.
    pub fn taker(
        &self,
        requests: Requests,
        context: &Context<'_>,
    ) -> Result<Option<&Location<'a>>> {
        Ok(self
            .search(requests, context)?
            .pop()
            .map(|(_, Found::Location(taker) | Found::WithoutSlash(taker))| taker))
    }
}

fn read_level<'a>(
    outer: &'a Directive,
    scope: &Scope<'a>,
    context: &Context<'_>,
    count: &mut usize,
) -> Result<Vec<Location<'a>>> {
    let mut level = Vec::new();
    for block in outer.children().iter().filter(|child| child.name == "location") {
        *count += 1;
        if *count > MAX_LOCATIONS {
            return Err(block.invalid(format!("exceeds the limit of {MAX_LOCATIONS} in a server")));
        }
        let (modifier, text) = match block.words()[..] {
            [modifier @ ("=" | "^~" | "~" | "~*"), text] => (modifier, text),
            [text] => {
                let modifier =
                    ["=", "^~", "~*", "~"].into_iter().find(|modifier| text.starts_with(modifier));
                text.split_at(modifier.map_or(0, str::len))
            }
            _ => return Err(block.invalid("takes a path, perhaps after =, ^~, ~ or ~*")),
        };
        let (kind, test) = match modifier {
            "=" => (Kind::Exact, Some(Test::Equals(text.into()))),
            "~" | "~*" => {
                (Kind::Regex, context.regex(text, modifier == "~*", block)?.map(Test::Matches))
            }
            _ if text.starts_with('@') => (Kind::Named, None),
            _ => (Kind::Prefix, Some(Test::StartsWith(text.into()))),
        };
        let scope = scope.enter(block.children());
        if kind == Kind::Regex && test.is_none() {
            let keeps_out = access::may_refuse(block)
                || access::is_guarded(&scope)
                || block.children().iter().any(access::may_divert);
            let text = "has a regex that needs backtracking: other locations take its requests";
            block.remark(if keeps_out { Loss::Access } else { Loss::Routing }, text);
            continue;
        }
        let mut nested = read_level(block, &scope, context, count)?;
        nested.retain(|inner| kind == Kind::Prefix || inner.kind == Kind::Regex);
        level.push(Location {
            test,
            nested,
            skips_regexes: modifier == "^~",
            ..Location::new(block, kind, text, scope)
        });
    }
    level.sort_by_key(|l| {
        (l.kind as u8, if l.kind == Kind::Prefix { usize::MAX - l.text.len() } else { 0 })
    });
    let mut apart = HashSet::new();
    for prefix in level.iter_mut().rev().filter(|location| location.kind == Kind::Prefix) {
        let is_under_one = !apart.is_empty()
            && (0..prefix.text.len())
                .any(|end| prefix.text.get(..end).is_some_and(|start| apart.contains(start)));
        prefix.is_searched_apart =
            prefix.skips_regexes || !prefix.nested.is_empty() || is_under_one;
        apart.extend(prefix.is_searched_apart.then_some(prefix.text));
    }
    Ok(level)
}

impl<'a> Location<'a> {
    /// Whether its own test passes, whatever other locations would take the path first.
    pub fn matches(&self, path: &str) -> bool {
        match &self.test {
            Some(Test::Matches(regex)) => regex.compiled.0.is_match(path.as_bytes()),
            _ => path == self.text || self.kind == Kind::Prefix && path.starts_with(self.text),
        }
    }

    fn new(block: &'a Directive, kind: Kind, text: &'a str, scope: Scope<'a>) -> Self {
        Self {
            block,
            kind,
            text,
            scope,
            test: None,
            skips_regexes: false,
            is_searched_apart: false,
            nested: Vec::new(),
        }
    }

    /// Itself, and the locations inside it at any depth.
    fn subtree(&self) -> impl Iterator<Item = &Self> {
        let mut unvisited = vec![self];
        std::iter::from_fn(move || {
            let location = unvisited.pop()?;
            unvisited.extend(&location.nested);
            Some(location)
        })
    }

    /// As `ngx_http_core_find_location` does it: an exact match; else the longest prefix, and what is nested
    /// in it; then the regexes, from the innermost level out. `outer` are those of the levels around.
    fn search<'l>(
        &'l self,
        mut rest: Requests,
        outer: &[&'l Self],
        context: &Context<'_>,
        found: &mut Vec<(Requests, Found<'l, 'a>)>,
    ) -> Result<()> {
        context.spend(self.nested.len() + outer.len(), self.block)?;
        let of = |kind| self.nested.iter().filter(move |location| location.kind == kind);
        let regexes: Vec<_> = of(Kind::Regex).chain(outer.iter().copied()).collect();
        let texts: HashSet<_> =
            of(Kind::Exact).chain(of(Kind::Prefix)).map(|location| location.text).collect();
        let without_slash = of(Kind::Exact).chain(of(Kind::Prefix)).filter_map(|location| {
            let bare = location.text.strip_suffix('/').filter(|bare| !texts.contains(bare))?;
            let passes_on =
                location.block.children().iter().any(|child| child.name.ends_with("_pass"));
            passes_on.then(|| (location, Some(Test::Equals(bare.into()))))
        });
        let own = |location: &'l Self| (location, None);
        let order = (of(Kind::Exact).map(own).chain(without_slash))
            .chain(of(Kind::Prefix).filter(|prefix| prefix.is_searched_apart).map(own))
            .chain(regexes.iter().copied().map(own))
            .chain(of(Kind::Prefix).filter(|prefix| !prefix.is_searched_apart).map(own));
        let uri = rest.uri.clone();
        for (location, bare) in order {
            let Some(test) = bare.as_ref().or(location.test.as_ref()) else { continue };
            let (part, is_any_left) = rest.divide(&uri, test, true);
            match part {
                Some(part) if bare.is_some() => found.push((part, Found::WithoutSlash(location))),
                Some(part) => {
                    let outer = if location.skips_regexes { outer } else { &regexes };
                    location.search(
                        part,
                        if location.is_searched_apart { outer } else { &[] },
                        context,
                        found,
                    )?;
                }
                None => {}
            }
            if !is_any_left {
                return Ok(());
            }
        }
        context.spend(10, self.block)?;
        found.push((rest, Found::Location(self)));
        Ok(())
    }
}
