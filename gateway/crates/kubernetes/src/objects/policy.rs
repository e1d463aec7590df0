//! The policies that attach to Services: the API's BackendTLSPolicy, and our BalancingPolicy.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{ApiKind, Reference, Spec};

/// A policy for Services in its own namespace.
pub trait Policy: Spec {
    /// The Services, each with a port's name in `section_name` if the policy is for that port alone.
    fn targets(&self) -> &[Reference];
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendTlsPolicy {
    target_refs: Vec<Reference>,
    pub validation: Validation,
}

impl Spec for BackendTlsPolicy {
    const KIND: &'static ApiKind =
        &ApiKind::of_gateway_api("BackendTLSPolicy", "backendtlspolicies");
}

impl Policy for BackendTlsPolicy {
    fn targets(&self) -> &[Reference] {
        &self.target_refs
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Validation {
    pub ca_certificate_refs: Vec<Reference>,
    #[serde(rename = "wellKnownCACertificates")]
    pub well_known_ca_certificates: String,
    pub hostname: String,
    pub subject_alt_names: Vec<AlternativeName>,
}

/// A name that a backend may prove. It has one of its two fields.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AlternativeName {
    #[serde(rename = "type")]
    pub kind: String,
    pub hostname: String,
    pub uri: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, Box<RawValue>>")]
pub struct BalancingPolicy {
    target_refs: Vec<Reference>,
    /// Keys of a pool, as the configuration file has them.
    pub settings: Map<String, Value>,
}

/// The API server lets any JSON through inside the settings, even some that cannot be parsed. So each
/// is parsed alone, and one that fails becomes a text that its validation then refuses.
impl From<BTreeMap<String, Box<RawValue>>> for BalancingPolicy {
    fn from(mut keys: BTreeMap<String, Box<RawValue>>) -> Self {
        let targets =
            keys.remove("targetRefs").and_then(|json| serde_json::from_str(json.get()).ok());
        let settings = keys.into_iter().map(|(key, json)| {
            (key, serde_json::from_str(json.get()).unwrap_or_else(|error| error.to_string().into()))
        });
        Self { target_refs: targets.unwrap_or_default(), settings: settings.collect() }
    }
}

impl Spec for BalancingPolicy {
    const KIND: &'static ApiKind = &ApiKind {
        name: "BalancingPolicy",
        group: "evenkeel.dev",
        version: "v1alpha1",
        plural: "balancingpolicies",
    };
}

impl Policy for BalancingPolicy {
    fn targets(&self) -> &[Reference] {
        &self.target_refs
    }
}
