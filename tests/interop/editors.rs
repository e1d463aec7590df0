//! The schema and completions in real tools.
