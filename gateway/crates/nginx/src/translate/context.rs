//! What the whole import shares while it works through the servers.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;

use crate::model::certificates::Certificates;
use crate::model::liveness;
use crate::model::variables::Definitions;
use crate::parse::directive::Directive;
use crate::parse::pcre::Regex;
use crate::pools::Pools;
use crate::translate::internal_locations;

/// Rewrites and conditions multiply the cases, so the work has a limit of its own.
const MAX_STEPS: usize = 5_000_000;
/// What each server adds to that limit.
const STEPS_FOR_A_SERVER: usize = 50_000;
const MAX_REGEXES: usize = 10_000;

type Translation = Option<Rc<Regex>>;

pub struct Context<'a> {
    pub definitions: Definitions<'a>,
    /// The variables that may be read outside the script that sets them.
    pub read_elsewhere: HashSet<String>,
    pub has_internal_routes: bool,
    pub pools: RefCell<Pools<'a>>,
    pub files: &'a Certificates<'a>,
    regexes: RefCell<HashMap<(String, bool), Translation>>,
    steps: Cell<usize>,
    max_steps: usize,
}

impl<'a> Context<'a> {
    pub fn new(http: &'a [Directive], files: &'a Certificates<'a>) -> Result<Self> {
        let (definitions, pools) = (Definitions::read(http), Pools::new(http, files)?.into());
        let servers = http.iter().filter(|directive| directive.name == "server").count();
        let max_steps = MAX_STEPS + servers * STEPS_FOR_A_SERVER;
        let has_internal_routes = http.iter().any(internal_locations::takes_redirects);
        let read_elsewhere = liveness::read_elsewhere(http);
        Ok(Self {
            read_elsewhere,
            has_internal_routes,
            max_steps,
            definitions,
            pools,
            files,
            regexes: RefCell::default(),
            steps: Cell::new(0),
        })
    }

    pub fn spend(&self, steps: usize, directive: &Directive) -> Result<()> {
        self.steps.set(self.steps.get() + steps);
        let why = || format!("makes more cases than the limit of {} steps allows", self.max_steps);
        (self.steps.get() <= self.max_steps).then_some(()).ok_or_else(|| directive.invalid(why()))
    }

    /// `None` if the gateway has no equivalent.
    pub fn regex(
        &self,
        pcre: &str,
        ignores_case: bool,
        directive: &Directive,
    ) -> Result<Translation> {
        let mut known = self.regexes.borrow_mut();
        if known.len() > MAX_REGEXES {
            return Err(directive.invalid(format!("exceeds the limit of {MAX_REGEXES} regexes")));
        }
        let translate = || Regex::translate(pcre, ignores_case).map(Rc::new);
        Ok(known.entry((pcre.into(), ignores_case)).or_insert_with(translate).clone())
    }
}
