//! State that requests write, kept apart for each thread so that no cache line passes between cores.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

/// A `T` for each thread that has asked for one. It outlives its thread, and takes next to no memory
/// until the first use. Each `T` is boxed, because `ThreadLocal` makes room for several threads at a time.
pub struct PerThread<T: Send>(OnceLock<Box<ThreadLocal<Box<CachePadded<T>>>>>);

impl<T: Send> Default for PerThread<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T: Send + Sync> PerThread<T> {
    pub fn local(&self) -> &T
    where
        T: Default,
    {
        self.local_or(T::default)
    }

    fn local_or(&self, create: impl FnOnce() -> T) -> &T {
        self.0.get_or_init(Box::default).get_or(|| Box::new(create().into()))
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.get().into_iter().flat_map(|all| all.iter()).map(|padded| &***padded)
    }
}

/// An `Arc` that every request takes a reference to. Each thread counts its own references.
#[derive(Default)]
pub struct ShardedArc<T: Send + Sync> {
    value: Arc<T>,
    handles: PerThread<ThreadCount<T>>,
}

/// The outer `Arc` belongs to one thread, and holds one reference to the value.
#[allow(clippy::redundant_allocation)]
type ThreadCount<T> = Arc<Arc<T>>;

/// Keeps the value of a [`ShardedArc`] alive.
pub struct LocalRef<T>(ThreadCount<T>);

impl<T: Send + Sync> ShardedArc<T> {
    pub fn local_ref(&self) -> LocalRef<T> {
        LocalRef(self.handles.local_or(|| Arc::new(self.value.clone())).clone())
    }
}

impl<T: Send + Sync> From<Arc<T>> for ShardedArc<T> {
    fn from(value: Arc<T>) -> Self {
        Self { value, handles: PerThread::default() }
    }
}

impl<T: Send + Sync> Deref for ShardedArc<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.value
    }
}

impl<T> Clone for LocalRef<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for LocalRef<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_count_once_for_their_thread_and_free_the_value_with_the_last() {
        let value = Arc::new(7);
        let shared = ShardedArc::from(value.clone());
        let handles = [(); 9].map(|()| shared.local_ref());
        assert_eq!(Arc::strong_count(&value), 3);
        drop(shared);
        assert_eq!((*handles[0], Arc::strong_count(&value)), (7, 2));
        drop(handles);
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
