//! GatewayClass, Gateway, ListenerSet and ReferenceGrant.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::{ApiKind, Reference, Spec};

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayClass {
    pub controller_name: String,
    pub parameters_ref: Option<Reference>,
}

impl Spec for GatewayClass {
    const KIND: &'static ApiKind = &ApiKind::of_gateway_api("GatewayClass", "gatewayclasses");
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gateway {
    pub gateway_class_name: String,
    pub listeners: Vec<Listener>,
    pub addresses: Vec<Address>,
    pub infrastructure: Infrastructure,
    pub allowed_listeners: Allowed,
    pub tls: GatewayTls,
}

impl Spec for Gateway {
    const KIND: &'static ApiKind = &ApiKind::of_gateway_api("Gateway", "gateways");
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerSet {
    pub parent_ref: Reference,
    pub listeners: Vec<Listener>,
}

impl Spec for ListenerSet {
    const KIND: &'static ApiKind = &ApiKind::of_gateway_api("ListenerSet", "listenersets");
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    pub hostname: Option<String>,
    pub port: i64,
    pub protocol: String,
    pub tls: ListenerTls,
    pub allowed_routes: Allowed,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerTls {
    pub certificate_refs: Vec<Reference>,
}

/// Which routes may attach to a listener, or which ListenerSets to a Gateway.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Allowed {
    pub namespaces: AllowedNamespaces,
    pub kinds: Vec<Reference>,
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllowedNamespaces {
    pub from: Option<String>,
    pub selector: Option<LabelSelector>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub value: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Infrastructure {
    pub parameters_ref: Option<Reference>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GatewayTls {
    pub backend: BackendTls,
    pub frontend: FrontendTls,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendTls {
    pub client_certificate_ref: Option<Reference>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrontendTls {
    default: ClientRules,
    per_port: Vec<PortRules>,
}

impl FrontendTls {
    /// How the certificates of clients are checked on `port`, if they are.
    pub fn validation_on(&self, port: i64) -> Option<&ClientValidation> {
        let own = self.per_port.iter().find(|rules| rules.port == port);
        own.map_or(&self.default, |rules| &rules.tls).validation.as_ref()
    }

    /// Whether any port lets in a client without a valid certificate although it asks for one.
    pub fn has_insecure_fallback(&self) -> bool {
        let all = self.per_port.iter().map(|rules| &rules.tls).chain([&self.default]);
        all.flat_map(|rules| &rules.validation).any(ClientValidation::is_insecure_fallback)
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct PortRules {
    port: i64,
    tls: ClientRules,
}

#[derive(Default, PartialEq, Deserialize)]
struct ClientRules {
    validation: Option<ClientValidation>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientValidation {
    pub ca_certificate_refs: Vec<Reference>,
    mode: String,
}

impl ClientValidation {
    pub fn is_insecure_fallback(&self) -> bool {
        self.mode == "AllowInsecureFallback"
    }
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ReferenceGrant {
    pub from: Vec<GrantFrom>,
    pub to: Vec<GrantTo>,
}

/// Every release of the API since 0.6 serves this version.
impl Spec for ReferenceGrant {
    const KIND: &'static ApiKind = &ApiKind {
        version: "v1beta1",
        ..ApiKind::of_gateway_api("ReferenceGrant", "referencegrants")
    };
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GrantFrom {
    pub group: String,
    pub kind: String,
    pub namespace: String,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct GrantTo {
    pub group: String,
    pub kind: String,
    pub name: Option<String>,
}
