//! Which requests `adaptive` expects to take about as long as each other.

use std::hash::{DefaultHasher, Hash, Hasher};

use http::Method;

use crate::protocol::path;

/// By the method and the first three segments of the path. A segment that looks like an ID counts as any
/// other such, so `/users/17/export` is of a class with `/users/42/export`, and not with `/users/17`.
pub fn of(method: &Method, target: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    method.as_str().hash(&mut hasher);
    for segment in
        path::without_query(target).split(|&byte| byte == b'/').filter(|s| !s.is_empty()).take(3)
    {
        let is_version = matches!(segment, [b'v', _] | [b'v', _, _]);
        let is_id = segment.len() > 24 || !is_version && segment.iter().any(u8::is_ascii_digit);
        (!is_id).then_some(segment).hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_queries_make_no_class_of_their_own() {
        let get = |target: &str| of(&Method::GET, target.as_bytes());
        assert_eq!(get("/users/17/export?a"), get("/users/4f2a/export/all"));
        for other in ["/users/17", "/users/17/name", "/v1/17/export"] {
            assert_ne!(get("/users/17/export"), get(other));
        }
        assert_ne!(get("/users"), of(&Method::POST, b"/users"));
    }
}
