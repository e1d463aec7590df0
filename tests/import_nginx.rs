//! `evenkeel import-nginx`.
