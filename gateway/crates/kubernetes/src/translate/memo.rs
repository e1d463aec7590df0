//! Results that are kept for as long as their inputs stay the same.

use std::collections::HashMap;
use std::hash::Hash;

/// For each key, the inputs of type `I` that were last given and the result of type `V`.
pub struct Memo<K, I, V> {
    used: HashMap<K, (I, V)>,
    /// What has not been asked for since the last call of `forget_unused`.
    unused: HashMap<K, (I, V)>,
}

impl<K, I, V> Default for Memo<K, I, V> {
    fn default() -> Self {
        Self { used: HashMap::new(), unused: HashMap::new() }
    }
}

impl<K: Eq + Hash, I: PartialEq, V: Clone> Memo<K, I, V> {
    pub fn get(&mut self, key: K, inputs: I, compute: impl FnOnce(&I) -> V) -> V {
        let known = self.used.remove(&key).or_else(|| self.unused.remove(&key));
        let value = match known {
            Some((before, value)) if before == inputs => value,
            _ => compute(&inputs),
        };
        self.used.insert(key, (inputs, value.clone()));
        value
    }

    /// Drops what has not been asked for since the previous call.
    pub fn forget_unused(&mut self) {
        self.unused = std::mem::take(&mut self.used);
    }
}
