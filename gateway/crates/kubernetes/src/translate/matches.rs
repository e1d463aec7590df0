//! From a rule's matches to the keys that match requests.
//!
//! The API ranks matches otherwise than the configuration does, so each gets a `priority` that has
//! the API's criteria as its digits. Routes of equal priority are tried in the order of the list.

use serde_json::{Map, Value, json};

use crate::objects::route::{GrpcMatch, HttpMatch, ValueMatch};

const REGEX: &str = "RegularExpression";
/// The API allows 16 headers and 16 query parameters in a match.
const COUNT_BITS: u32 = 5;
/// The API allows 1,024 bytes in a path, a service or a method.
const LENGTH_BITS: u32 = 11;

/// A match of either kind of route.
pub trait Match: Default + PartialEq {
    /// The keys of a route that takes the same requests, or why there are none.
    fn keys(&self) -> Result<Map<String, Value>, String>;

    /// How many regexes of its own it has.
    fn regexes(&self) -> usize;
}

/// An exact path comes first, then a regex, then the longest prefix. Then come a method, the most
/// headers, and the most query parameters.
impl Match for HttpMatch {
    fn regexes(&self) -> usize {
        let tests = self.path.iter().chain(&self.headers).chain(&self.query_params);
        tests.filter(|test| test.kind.as_deref() == Some(REGEX)).count()
    }

    fn keys(&self) -> Result<Map<String, Value>, String> {
        let (kind, path) = match &self.path {
            Some(path) => (path.kind.as_deref().unwrap_or("PathPrefix"), &*path.value),
            None => ("PathPrefix", "/"),
        };
        // To the API a `*` is a letter like any other.
        let literal = || path.replace('*', "%2A");
        let (key, value, rank, length) = match kind {
            "Exact" => ("exact", literal(), 2, 0),
            REGEX => ("regex", whole(path), 1, 0),
            "PathPrefix" => ("path", literal(), 0, path.trim_end_matches('/').len()),
            other => return Err(format!("a path match of the type {other} is not supported")),
        };
        let headers = conditions(&self.headers, str::eq_ignore_ascii_case)?;
        let query = conditions(&self.query_params, str::eq)?;
        let priority = digits(&[
            (rank, 2),
            (length, LENGTH_BITS),
            (self.method.iter().len(), 1),
            (headers.len(), COUNT_BITS),
            (query.len(), COUNT_BITS),
        ]);
        let mut keys = Map::from_iter([(key.into(), value.into()), ("priority".into(), priority)]);
        keys.extend(self.method.iter().map(|method| ("methods".into(), json!([method]))));
        for (key, conditions) in [("headers", headers), ("query", query)] {
            if !conditions.is_empty() {
                keys.insert(key.into(), conditions.into());
            }
        }
        Ok(keys)
    }
}

/// The longest service comes first, then the longest method, then the most headers. A GRPCRoute takes
/// only gRPC calls, and is tried before the HTTPRoutes of its hostname.
impl Match for GrpcMatch {
    fn regexes(&self) -> usize {
        let kinds = self.headers.iter().map(|test| &test.kind).chain([&self.method.kind]);
        kinds.filter(|kind| kind.as_deref() == Some(REGEX)).count()
    }

    fn keys(&self) -> Result<Map<String, Value>, String> {
        let (service, method) = (&*self.method.service, &*self.method.method);
        let pattern =
            |part: &str| if part.is_empty() { "[^/]+".into() } else { format!("(?:{part})") };
        let (key, value) = match (self.method.kind.as_deref().unwrap_or("Exact"), service, method) {
            ("Exact", _, "") => ("path", format!("/{service}")),
            ("Exact", "", _) => ("regex", format!("^/[^/]+/{}$", regex::escape(method))),
            ("Exact", ..) => ("exact", format!("/{service}/{method}")),
            (REGEX, ..) => ("regex", format!("^/{}/{}$", pattern(service), pattern(method))),
            (other, ..) => {
                return Err(format!("a method match of the type {other} is not supported"));
            }
        };
        let headers = conditions(&self.headers, str::eq_ignore_ascii_case)?;
        let priority = digits(&[
            (1, 1),
            (service.len(), LENGTH_BITS),
            (method.len(), LENGTH_BITS),
            (headers.len(), COUNT_BITS),
        ]);
        let is_grpc = json!({"{header:content-type}": {"regex": "^(?i)application/grpc"}});
        Ok(Map::from_iter([
            (key.into(), value.into()),
            ("priority".into(), priority),
            ("headers".into(), headers.into()),
            ("when".into(), is_grpc),
        ]))
    }
}

/// Joins numbers, each of at most so many bits, with the most significant first.
fn digits(parts: &[(usize, u32)]) -> Value {
    let join =
        |number: usize, &(part, bits): &(usize, u32)| number << bits | part.min((1 << bits) - 1);
    parts.iter().fold(0, join).into()
}

/// Of several tests with the same name, only the first counts.
fn conditions(
    tests: &[ValueMatch],
    is_same_name: fn(&str, &str) -> bool,
) -> Result<Map<String, Value>, String> {
    let mut conditions = Map::new();
    for test in tests {
        let condition = match test.kind.as_deref().unwrap_or("Exact") {
            "Exact" => json!({"equals": test.value}),
            REGEX => json!({"regex": whole(&test.value)}),
            other => return Err(format!("a match of the type {other} is not supported")),
        };
        if !conditions.keys().any(|name| is_same_name(name, &test.name)) {
            conditions.insert(test.name.clone(), condition);
        }
    }
    Ok(conditions)
}

/// A regex of the API must match the whole text, as in Envoy.
fn whole(regex: &str) -> String {
    format!("^(?:{regex})$")
}
