//! Imported files beside a real nginx.
