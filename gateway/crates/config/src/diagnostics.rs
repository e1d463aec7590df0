//! Errors, and the fixes that they suggest. This folder uses no other.

pub mod advice;
pub mod error;
pub mod synonyms;
