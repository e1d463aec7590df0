//! The kinds that are built into Kubernetes.

use k8s_openapi::ByteString;
use serde::Deserialize;

use super::{ApiKind, Spec};

#[derive(Default, PartialEq, Deserialize)]
pub struct Namespace {}

impl Spec for Namespace {
    const KIND: &'static ApiKind = &ApiKind::built_in("Namespace", "namespaces");
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Service {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Box<[String]>,
    pub ports: Box<[ServicePort]>,
}

impl Spec for Service {
    const KIND: &'static ApiKind = &ApiKind::built_in("Service", "services");
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    pub name: Option<String>,
    pub port: i64,
    pub protocol: Option<String>,
    pub app_protocol: Option<String>,
}

/// The data of a Secret of the type `kubernetes.io/tls`. No other Secret is read.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Secret {
    #[serde(rename = "tls.crt")]
    pub certificate: ByteString,
    #[serde(rename = "tls.key")]
    pub key: ByteString,
}

impl Spec for Secret {
    const KIND: &'static ApiKind = &ApiKind::built_in("Secret", "secrets");
}

/// The one key of a ConfigMap that is kept.
#[derive(Default, PartialEq, Deserialize)]
pub struct ConfigMap {
    #[serde(rename = "ca.crt")]
    pub authorities: Option<String>,
}

impl Spec for ConfigMap {
    const KIND: &'static ApiKind = &ApiKind::built_in("ConfigMap", "configmaps");
}
