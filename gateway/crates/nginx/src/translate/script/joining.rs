//! Joins the classes of requests that a script has divided, once nothing that is still to be read tells
//! them apart. Without this, each `if` would double the routes.

use std::collections::HashMap;

use super::Ending;
use crate::model::liveness::{self, CAPTURES};
use crate::parse::directive::Directive;
use crate::translate::context::Context;

/// A class of requests, and the index of its next step unless it has left the script.
pub type Class<'a> = (Ending<'a>, Option<usize>);

pub struct Joiner<'a, 'c> {
    context: &'a Context<'c>,
    block: &'a Directive,
    last_readings: HashMap<String, usize>,
}

impl<'a, 'c> Joiner<'a, 'c> {
    pub fn new(
        context: &'a Context<'c>,
        block: &'a Directive,
        steps: impl Iterator<Item = &'a Directive>,
    ) -> Self {
        Self { context, block, last_readings: liveness::last_readings(block, steps) }
    }

    /// Adds `wide` to `classes`, in place of those just before it that are only special cases of it.
    pub fn push<'d>(
        &self,
        classes: &mut Vec<Class<'d>>,
        mut wide: Ending<'d>,
        next: Option<usize>,
    ) {
        while let Some((narrow, _)) = classes.pop_if(|(narrow, its_next)| {
            *its_next == next && next.is_some_and(|next| self.is_special_case(narrow, &wide, next))
        }) {
            wide.requests.rejoin(&narrow.requests);
        }
        classes.push((wide, next));
    }

    fn is_special_case(&self, narrow: &Ending<'_>, wide: &Ending<'_>, next: usize) -> bool {
        let (part, whole) = (&narrow.requests, &wide.requests);
        let is_live = |name: &str| {
            self.context.read_elsewhere.contains(name)
                || self.last_readings.get(name).is_some_and(|&last| last >= next)
        };
        let mut names = part.variables.keys().chain(whole.variables.keys());
        part.matcher.is_within(&whole.matcher)
            && whole.has_target_of(part)
            && narrow.has_new_uri == wide.has_new_uri
            && self.have_same_settings(narrow.condition, wide.condition)
            && (part.captures == whole.captures || !is_live(CAPTURES))
            && names
                .all(|name| part.variables.get(name) == whole.variables.get(name) || !is_live(name))
    }

    /// In a location, the last `if` that held gives its settings, and turns `try_files` off.
    fn have_same_settings(&self, one: Option<&Directive>, other: Option<&Directive>) -> bool {
        let has_none = |block: &Directive| block.children().iter().all(liveness::is_step);
        match (one, other) {
            _ if self.block.name == "server" => true,
            (Some(one), Some(other)) => one.is(other) || has_none(one) && has_none(other),
            (Some(only), None) | (None, Some(only)) => {
                has_none(only) && self.block.child("try_files").is_none()
            }
            (None, None) => true,
        }
    }
}
