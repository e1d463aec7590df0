//! The API's objects, with only the fields that the controller reads. This folder uses nothing else
//! of the crate.
//!
//! One object that did not parse would fail the list of its whole kind. So every field has a
//! default, and a choice is a string, which the translation judges. Routes and Services come in
//! thousands, so their lists are boxed slices, which have no spare capacity.

pub mod builtin;
pub mod gateway;
pub mod policy;
pub mod route;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The group of the Gateway API's kinds.
pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";

/// Where the API serves a kind of object.
#[derive(Debug, Eq)]
pub struct ApiKind {
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
}

/// No two kinds that the controller reads have the same name.
impl PartialEq for ApiKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Ord for ApiKind {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(other.name)
    }
}

impl PartialOrd for ApiKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl ApiKind {
    const fn of_gateway_api(name: &'static str, plural: &'static str) -> Self {
        Self { name, group: GATEWAY_GROUP, version: "v1", plural }
    }

    const fn built_in(name: &'static str, plural: &'static str) -> Self {
        Self { name, group: "", version: "v1", plural }
    }
}

/// The part of an object that its owner writes: its `spec`, or a Secret's or ConfigMap's `data`.
pub trait Spec: DeserializeOwned + Default + PartialEq + Send + Sync + 'static {
    const KIND: &'static ApiKind;
}

/// An object's namespace and name. The namespace is empty for a kind that has none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// One object of the kind that `S` is the spec of.
#[derive(Deserialize)]
#[serde(bound = "S: Spec")]
pub struct Object<S> {
    #[serde(deserialize_with = "needed_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default, alias = "data", deserialize_with = "shared")]
    pub spec: Arc<S>,
    /// The status as JSON text, which takes a fraction of a tree's memory and is seldom read.
    #[serde(default, deserialize_with = "as_text")]
    status: Box<str>,
}

impl<S> Object<S> {
    pub fn key(&self) -> Key {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        Key::new(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }

    pub fn generation(&self) -> i64 {
        self.metadata.generation.unwrap_or_default()
    }

    /// When the object was created, in seconds since 1970. Of two that conflict, the older wins.
    pub fn created(&self) -> i64 {
        self.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second())
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.status).unwrap_or_default()
    }

    pub fn has_status_of(&self, other: &Self) -> bool {
        self.status == other.status
    }
}

impl<S> Clone for Object<S> {
    fn clone(&self) -> Self {
        Self {
            metadata: self.metadata.clone(),
            spec: self.spec.clone(),
            status: self.status.clone(),
        }
    }
}

/// Shows only the name, because the object may be a Secret.
impl<S: Spec> fmt::Debug for Object<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", S::KIND.name, self.key())
    }
}

impl<S: Spec> kube::Resource for Object<S> {
    type DynamicType = ();
    type Scope = kube::core::DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        S::KIND.name.into()
    }

    fn group((): &()) -> Cow<'_, str> {
        S::KIND.group.into()
    }

    fn version((): &()) -> Cow<'_, str> {
        S::KIND.version.into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        S::KIND.plural.into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// Leaves out annotations and managed fields, which are often larger than the rest of an object.
fn needed_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Needed {
        name: Option<String>,
        namespace: Option<String>,
        generation: Option<i64>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
    }
    let Needed { name, namespace, generation, resource_version, creation_timestamp, labels } =
        Needed::deserialize(deserializer)?;
    Ok(ObjectMeta {
        // Only the labels of a Namespace, which is in no namespace itself, are ever selected by.
        labels: labels.filter(|_| namespace.is_none()),
        name,
        namespace,
        generation,
        resource_version,
        creation_timestamp,
        ..ObjectMeta::default()
    })
}

fn shared<'de, S: Spec, D: Deserializer<'de>>(deserializer: D) -> Result<Arc<S>, D::Error> {
    Ok(Arc::new(Option::deserialize(deserializer)?.unwrap_or_default()))
}

fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<str>, D::Error> {
    Ok(Value::deserialize(deserializer)?.to_string().into())
}

/// Any of the API's references to another object: a parent, a backend, a Secret, a CA or a
/// policy's target. It is written back unchanged in a route's status.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<i64>,
}

impl Reference {
    /// Whether it refers to an object of `kind`. A field that is left out means that of `default`.
    pub fn is_to(&self, kind: &ApiKind, default: &ApiKind) -> bool {
        self.group.as_deref().unwrap_or(default.group) == kind.group
            && self.kind.as_deref().unwrap_or(default.name) == kind.name
    }

    /// The object that it names, when it is written in the namespace `own`.
    pub fn key(&self, own: &str) -> Key {
        Key::new(self.namespace.as_deref().unwrap_or(own), &self.name)
    }

    /// The kind that it names, as in `ConfigMap` or `Bucket.example.com`.
    pub fn kind_name(&self) -> String {
        let kind = self.kind.as_deref().unwrap_or_default();
        match self.group.as_deref().unwrap_or_default() {
            "" => kind.to_owned(),
            group => format!("{kind}.{group}"),
        }
    }
}
