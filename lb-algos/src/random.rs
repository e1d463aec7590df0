use crate::shares::Shares;
use crate::{Pick, Selector};

/// An independent draw by weight. A pick is O(1) and writes nothing that threads share.
pub struct Random(Shares);

impl Random {
    /// Builds the selector in O(n).
    pub fn new(weights: &[u32]) -> Self {
        Self(Shares::new(weights))
    }
}

impl Selector for Random {
    fn weighted(&self) -> &[u32] {
        self.0.weighted()
    }

    fn propose(&self, pick: &mut Pick<'_>) -> Option<usize> {
        self.0.draw(pick.rng)
    }
}
