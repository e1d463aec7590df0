//! The parts of an EndpointSlice that discovery reads. `k8s-openapi`'s type would also hold managed fields,
//! annotations and references to pods, which are most of a slice.

use k8s_openapi::NamespaceResourceScope;
use kube::core::ObjectMeta;
use serde::Deserialize;

/// The label that names a slice's Service.
pub const SERVICE_LABEL: &str = "kubernetes.io/service-name";

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Document")]
pub struct EndpointSlice {
    /// Only the name, the namespace and the version are set.
    pub metadata: ObjectMeta,
    pub service: String,
    pub address_type: AddressType,
    pub ports: Box<[Port]>,
    pub endpoints: Box<[Endpoint]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum AddressType {
    IPv4,
    IPv6,
    /// `FQDN`, or a type that Kubernetes adds later.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Port {
    /// The name of the Service's port. It is empty or absent for an unnamed one.
    pub name: Option<String>,
    pub port: Option<i32>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Endpoint {
    pub addresses: Box<[String]>,
    #[serde(default)]
    pub conditions: Conditions,
    pub zone: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Conditions {
    pub ready: Option<bool>,
    pub serving: Option<bool>,
    pub terminating: Option<bool>,
}

/// A slice as the API server writes it, with `null` for an empty list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    metadata: DocumentMetadata,
    address_type: AddressType,
    ports: Option<Box<[Port]>>,
    endpoints: Option<Box<[Endpoint]>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DocumentMetadata {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
    #[serde(default)]
    labels: Labels,
}

#[derive(Default, Deserialize)]
struct Labels {
    #[serde(default, rename = "kubernetes.io/service-name")]
    service: String,
}

impl From<Document> for EndpointSlice {
    fn from(document: Document) -> Self {
        let DocumentMetadata { name, namespace, resource_version, labels } = document.metadata;
        Self {
            metadata: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() },
            service: labels.service,
            address_type: document.address_type,
            ports: document.ports.unwrap_or_default(),
            endpoints: document.endpoints.unwrap_or_default(),
        }
    }
}

impl k8s_openapi::Resource for EndpointSlice {
    const API_VERSION: &str = "discovery.k8s.io/v1";
    const GROUP: &str = "discovery.k8s.io";
    const KIND: &str = "EndpointSlice";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "endpointslices";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for EndpointSlice {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
