//! Ordering by time.

use std::cmp::Ordering;

/// A `BinaryHeap` of these gives the earliest first.
#[derive(Clone)]
pub struct Due<T>(pub f64, pub T);

impl<T> Ord for Due<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        other.0.total_cmp(&self.0)
    }
}

impl<T> PartialOrd for Due<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Due<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for Due<T> {}
