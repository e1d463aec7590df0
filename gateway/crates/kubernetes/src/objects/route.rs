//! HTTPRoute and GRPCRoute. They differ only in how they match, so they share their types.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{ApiKind, Reference, Spec};

pub type HttpRoute = Route<HttpMatch>;
pub type GrpcRoute = Route<GrpcMatch>;

impl Spec for HttpRoute {
    const KIND: &'static ApiKind = &ApiKind::of_gateway_api("HTTPRoute", "httproutes");
}

impl Spec for GrpcRoute {
    const KIND: &'static ApiKind = &ApiKind::of_gateway_api("GRPCRoute", "grpcroutes");
}

/// A route whose rules have matches of the type `M`.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Route<M: Default> {
    pub parent_refs: Box<[Reference]>,
    pub hostnames: Box<[String]>,
    pub rules: Box<[Rule<M>]>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule<M: Default> {
    pub name: Option<String>,
    pub matches: Box<[M]>,
    pub filters: Box<[Filter]>,
    pub backend_refs: Box<[BackendRef]>,
    pub timeouts: Timeouts,
    /// This field and the next exist only in the API's experimental channel.
    pub retry: Option<IgnoredAny>,
    pub session_persistence: Option<IgnoredAny>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HttpMatch {
    pub path: Option<ValueMatch>,
    pub headers: Box<[ValueMatch]>,
    pub query_params: Box<[ValueMatch]>,
    pub method: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GrpcMatch {
    pub method: MethodMatch,
    pub headers: Box<[ValueMatch]>,
}

/// A test of a header, of a query parameter or, without a name, of the path.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ValueMatch {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub name: String,
    pub value: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct MethodMatch {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub service: String,
    pub method: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct BackendRef {
    #[serde(flatten)]
    pub service: Reference,
    pub weight: Option<i64>,
    pub filters: Box<[Filter]>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Timeouts {
    pub request: Option<String>,
    pub backend_request: Option<String>,
}

/// A filter. The API server lets through only the one field that `kind` names.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    #[serde(rename = "type")]
    pub kind: String,
    pub request_header_modifier: Option<Box<HeaderModifier>>,
    pub response_header_modifier: Option<Box<HeaderModifier>>,
    pub request_mirror: Option<Box<Mirror>>,
    pub request_redirect: Option<Box<Redirect>>,
    pub url_rewrite: Option<Box<Rewrite>>,
    pub cors: Option<Box<Cors>>,
    pub extension_ref: Option<Box<Reference>>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HeaderModifier {
    pub set: Box<[Header]>,
    pub add: Box<[Header]>,
    pub remove: Box<[String]>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Header {
    pub name: String,
    pub value: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mirror {
    pub backend_ref: Reference,
    pub percent: Option<i32>,
    pub fraction: Option<Fraction>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Fraction {
    pub numerator: i32,
    pub denominator: Option<i32>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Redirect {
    pub scheme: Option<String>,
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
    pub port: Option<i64>,
    pub status_code: Option<i64>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rewrite {
    pub hostname: Option<String>,
    pub path: Option<PathModifier>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PathModifier {
    #[serde(rename = "type")]
    pub kind: String,
    pub replace_full_path: String,
    pub replace_prefix_match: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cors {
    pub allow_origins: Box<[String]>,
    pub allow_credentials: bool,
    pub allow_methods: Box<[String]>,
    pub allow_headers: Box<[String]>,
    pub expose_headers: Box<[String]>,
    pub max_age: Option<i64>,
}
