//! The tokens whose signatures need no second check.

use std::collections::HashMap;
use std::sync::Arc;

use crate::tokens::claims::Claims;

/// The most that one thread remembers for one key set.
const MAX_BYTES: usize = 16 << 20;
/// A map's slot, which may be half empty, and the allocations of an entry.
const ENTRY_OVERHEAD: usize = 128;

/// The most recently used tokens that one key set has verified, with their claims. An entry says only that
/// the signature is valid, so expiry, issuer and audience must still be checked for each request.
///
/// There are two halves. Once the newer is full, the older is dropped, and a token in use moves to the newer.
#[derive(Default)]
pub struct VerifiedTokens {
    newer: Half,
    older: Half,
    newer_bytes: usize,
}

type Half = HashMap<Box<str>, Arc<Claims>, foldhash::fast::RandomState>;

impl VerifiedTokens {
    pub fn get(&mut self, token: &str) -> Option<Arc<Claims>> {
        if let Some(claims) = self.newer.get(token) {
            return Some(claims.clone());
        }
        let (token, claims) = self.older.remove_entry(token)?;
        self.insert(token, claims.clone());
        Some(claims)
    }

    pub fn insert(&mut self, token: Box<str>, claims: Arc<Claims>) {
        let bytes = ENTRY_OVERHEAD + token.len() + claims.bytes();
        if self.newer_bytes + bytes > MAX_BYTES / 2 {
            self.older = std::mem::take(&mut self.newer);
            self.newer_bytes = 0;
        }
        self.newer_bytes += bytes;
        self.newer.insert(token, claims);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_bounded_and_a_token_in_use_stays() {
        let (mut tokens, filler) = (VerifiedTokens::default(), "x".repeat(50_000));
        tokens.insert("busy".into(), Arc::default());
        tokens.insert("idle".into(), Arc::default());
        for number in 0..1_000 {
            tokens.insert(format!("{number}{filler}").into(), Arc::default());
            assert!(tokens.get("busy").is_some());
        }
        assert!(tokens.get("idle").is_none());
        let held: usize = tokens.newer.keys().chain(tokens.older.keys()).map(|own| own.len()).sum();
        assert!((MAX_BYTES / 4..=MAX_BYTES).contains(&held), "{held}");
    }
}
