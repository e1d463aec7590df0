//! The order in which one `select` is offered backends.

use std::collections::HashSet;
use std::sync::Arc;

use pingora_load_balancing::Backend;
use pingora_load_balancing::selection::BackendIter;

use crate::selector::Candidates;
use crate::{Admission, Fleet, Pick, Selector};

/// The backends for one `select`: the algorithm's choice, then every other that has weight.
pub struct Offers {
    source: Arc<dyn OfferSource>,
    progress: Progress,
}

/// A selector together with the backends that its indexes stand for.
pub(super) trait OfferSource: Send + Sync {
    fn next_offer(&self, progress: &mut Progress) -> Option<&Backend>;
}

/// How far one `select` has got.
#[derive(Default)]
pub(super) struct Progress {
    key_hash: Option<u64>,
    candidates: Candidates,
    /// The first index offered. It is kept out of `others`, so that taking it allocates nothing.
    first: Option<usize>,
    others: HashSet<usize>,
}

/// A fleet that admits every backend, since Pingora judges each offer itself.
pub(super) struct AllAdmitted;

impl Fleet for AllAdmitted {
    fn admission(&self, _: usize) -> Admission {
        Admission::Full
    }
}

impl Offers {
    pub(super) fn new(source: Arc<dyn OfferSource>, key_hash: Option<u64>) -> Self {
        Self { source, progress: Progress { key_hash, ..Progress::default() } }
    }
}

impl BackendIter for Offers {
    fn next(&mut self) -> Option<&Backend> {
        self.source.next_offer(&mut self.progress)
    }
}

impl Progress {
    /// The selector's next candidate that this `select` has not been offered yet.
    pub(super) fn next_index(
        &mut self,
        selector: &impl Selector,
        fleet: &dyn Fleet,
    ) -> Option<usize> {
        let mut rng = rand::rng();
        let mut pick = Pick { key: self.key_hash, ..Pick::first(fleet, &mut rng) };
        loop {
            let index = self.candidates.next(selector, &mut pick)?;
            let Some(first) = self.first else {
                self.first = Some(index);
                return Some(index);
            };
            if index != first && self.others.insert(index) {
                return Some(index);
            }
        }
    }
}
