//! State that requests write, kept apart for each thread so that no cache line passes between cores.

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

/// A `T` for each thread that has asked for one. It outlives its thread.
#[derive(Default)]
pub struct PerThread<T: Send>(ThreadLocal<CachePadded<T>>);

impl<T: Default + Send + Sync> PerThread<T> {
    pub fn local(&self) -> &T {
        self.0.get_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &**padded)
    }
}
