//! What the stages of a response's body, such as compression, change in its head.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::protocol::message::{Edits, is_among};

type Field = (&'static str, Cow<'static, [u8]>);

/// Edits that follow a route's own. The usual few need no allocation.
#[derive(Default)]
pub struct StageEdits {
    dropped: SmallVec<[&'static str; 8]>,
    added: SmallVec<[Field; 4]>,
}

impl StageEdits {
    /// Removes every line of a field, those that earlier stages have added too.
    pub fn remove(&mut self, name: &'static str) {
        self.added.retain(|(own, _)| !own.eq_ignore_ascii_case(name));
        self.dropped.push(name);
    }

    pub fn add(&mut self, name: &'static str, value: impl Into<Cow<'static, [u8]>>) {
        self.added.push((name, value.into()));
    }

    /// The `earlier` edits, followed by these.
    pub fn after<'a>(&'a self, earlier: &'a impl Edits) -> impl Edits {
        Chained { earlier, later: self }
    }
}

struct Chained<'a, E> {
    earlier: &'a E,
    later: &'a StageEdits,
}

impl<E: Edits> Edits for Chained<'_, E> {
    fn drops(&self, name: &str) -> bool {
        self.earlier.drops(name) || is_among(name, &self.later.dropped)
    }

    fn additions(&self, mut add: impl FnMut(&str, &[u8])) {
        self.earlier.additions(|name, value| {
            if !is_among(name, &self.later.dropped) {
                add(name, value);
            }
        });
        for (name, value) in &self.later.added {
            add(name, value);
        }
    }
}
