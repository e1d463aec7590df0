use std::any::Any;

use lb_algos::{Fleet, Pick, Selector};
use rand::Rng;

/// An algorithm that has been built over a list of backends. Every `lb-algos` selector is one.
pub trait Balancer: Any + Send + Sync {
    /// The index of a backend that `fleet` admits; `None` if it admits none.
    fn choose(&self, fleet: &dyn Fleet, attempt: Attempt<'_>, rng: &mut dyn Rng) -> Option<usize>;
}

/// What a balancer is told of the request.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub is_retry: bool,
    /// The request's `hash.key`, if it has one and the algorithm needs it.
    pub key: Option<&'a [u8]>,
}

impl<S: Selector + 'static> Balancer for S {
    fn choose(&self, fleet: &dyn Fleet, attempt: Attempt<'_>, rng: &mut dyn Rng) -> Option<usize> {
        let pick = if attempt.is_retry { Pick::retry(fleet, rng) } else { Pick::first(fleet, rng) };
        self.pick(match attempt.key {
            Some(key) => pick.with_key(key),
            None => pick,
        })
    }
}
