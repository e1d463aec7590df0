//! Fields that outlast the head that they came from.

use std::ops::Range;

use crate::protocol::message::Fields;

/// Room for a small head, so that most lists never grow.
const USUAL_LINES: usize = 24;
const USUAL_NAME_BYTES: usize = 384;
const USUAL_VALUE_BYTES: usize = 768;

/// Fields that borrow from no parser, in their order and with their names' letter case.
///
/// All names share one buffer and all values another, so a line needs no allocation of its own.
#[derive(Clone, Default)]
pub struct OwnedFields {
    names: String,
    values: Vec<u8>,
    lines: Vec<Line>,
}

/// Where a line's name and value are in their buffers.
#[derive(Clone)]
struct Line {
    name: Range<usize>,
    value: Range<usize>,
}

impl OwnedFields {
    pub const fn new() -> Self {
        Self { names: String::new(), values: Vec::new(), lines: Vec::new() }
    }

    /// Appends a line.
    #[inline]
    pub fn add(&mut self, name: &str, value: &[u8]) {
        if self.lines.capacity() == 0 {
            self.allocate();
        }
        let (name_start, value_start) = (self.names.len(), self.values.len());
        self.names.push_str(name);
        self.values.extend_from_slice(value);
        self.lines.push(Line {
            name: name_start..self.names.len(),
            value: value_start..self.values.len(),
        });
    }

    fn allocate(&mut self) {
        self.names = String::with_capacity(USUAL_NAME_BYTES);
        self.values = Vec::with_capacity(USUAL_VALUE_BYTES);
        self.lines = Vec::with_capacity(USUAL_LINES);
    }
}

impl Fields for OwnedFields {
    #[inline]
    fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let Self { names, values, lines } = self;
        lines.iter().map(|line| (&names[line.name.clone()], &values[line.value.clone()]))
    }

    /// Most names differ in length from the one that is asked for, and need no look.
    #[inline(always)]
    fn values_of<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let has_name = move |line: &&Line| {
            line.name.len() == name.len()
                && self.names[line.name.clone()].eq_ignore_ascii_case(name)
        };
        self.lines.iter().filter(has_name).map(|line| &self.values[line.value.clone()])
    }
}
