//! The last known state of every object that the controller watches.

use std::collections::BTreeMap;

use evenkeel_watch::Change;
use serde_json::Value;

use crate::objects::builtin::{ConfigMap, Namespace, Secret, Service};
use crate::objects::gateway::{Gateway, GatewayClass, ListenerSet, ReferenceGrant};
use crate::objects::policy::{BackendTlsPolicy, BalancingPolicy};
use crate::objects::route::{GrpcRoute, HttpRoute};
use crate::objects::{ApiKind, Key, Object, Spec};

/// The objects are boxed, because the nodes of a map that is filled in order stay half empty.
pub type Objects<S> = BTreeMap<Key, Box<Object<S>>>;

/// Names one object of any kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectId {
    pub kind: &'static ApiKind,
    pub key: Key,
}

impl ObjectId {
    pub fn of<S: Spec>(key: &Key) -> Self {
        Self { kind: S::KIND, key: key.clone() }
    }

    pub fn is<S: Spec>(&self) -> bool {
        self.kind == S::KIND
    }
}

/// A kind that [`Cluster`] holds.
pub trait Stored: Spec {
    fn objects(cluster: &Cluster) -> &Objects<Self>;
    fn objects_mut(cluster: &mut Cluster) -> &mut Objects<Self>;
}

/// Code that is written once for all kinds, and that [`Cluster::for_each_kind`] runs for each.
pub trait KindVisitor {
    fn visit<S: Stored>(&mut self);
}

macro_rules! cluster_of {
    ($($field:ident: $spec:ty,)*) => {
        /// The objects of each kind, by namespace and name.
        #[derive(Default)]
        pub struct Cluster {
            $(pub $field: Objects<$spec>,)*
            /// Rises with every change that the translation must see.
            pub version: u64,
            /// Rises with those changes that are not to a route. While it stays the same, an
            /// unchanged route has an unchanged translation.
            pub context_version: u64,
        }

        impl Cluster {
            pub fn for_each_kind(visitor: &mut impl KindVisitor) {
                $(visitor.visit::<$spec>();)*
            }

            pub fn contains(&self, id: &ObjectId) -> bool {
                $(id.is::<$spec>() && self.$field.contains_key(&id.key))||*
            }

            /// What must be known of an object to write its status.
            pub fn observed(&self, id: &ObjectId) -> Option<Observed<'_>> {
                $(if id.is::<$spec>() {
                    return self.$field.get(&id.key).map(|own| Observed::of(own));
                })*
                None
            }
        }

        $(impl Stored for $spec {
            fn objects(cluster: &Cluster) -> &Objects<Self> {
                &cluster.$field
            }

            fn objects_mut(cluster: &mut Cluster) -> &mut Objects<Self> {
                &mut cluster.$field
            }
        })*
    };
}

cluster_of! {
    classes: GatewayClass,
    gateways: Gateway,
    listener_sets: ListenerSet,
    http_routes: HttpRoute,
    grpc_routes: GrpcRoute,
    grants: ReferenceGrant,
    tls_policies: BackendTlsPolicy,
    balancing_policies: BalancingPolicy,
    namespaces: Namespace,
    services: Service,
    secrets: Secret,
    config_maps: ConfigMap,
}

/// One version of an object, and the status that it had then.
pub struct Observed<'a> {
    pub resource_version: Option<&'a str>,
    pub generation: i64,
    pub status: Value,
}

impl<'a> Observed<'a> {
    fn of<S>(object: &'a Object<S>) -> Self {
        Self {
            resource_version: object.metadata.resource_version.as_deref(),
            generation: object.generation(),
            status: object.status(),
        }
    }
}

impl Cluster {
    /// Takes in what a watch has reported, and returns the objects that have a new version.
    pub fn apply<S: Stored>(&mut self, change: Change<Object<S>>) -> Vec<ObjectId> {
        match change {
            Change::Applied(object) => vec![self.insert(object)],
            Change::Deleted(object) => vec![self.remove::<S>(&object.key())],
            Change::Listed(objects) => {
                let listed = BTreeMap::from_iter(objects.into_iter().map(|own| (own.key(), own)));
                let known = S::objects(self).keys();
                let gone: Vec<_> = known.filter(|key| !listed.contains_key(key)).cloned().collect();
                let mut touched: Vec<_> = gone.iter().map(|key| self.remove::<S>(key)).collect();
                touched.extend(listed.into_values().map(|object| self.insert(object)));
                touched
            }
        }
    }

    /// An unchanged spec stays the same `Arc`, so the translation can tell by its address.
    fn insert<S: Stored>(&mut self, mut object: Object<S>) -> ObjectId {
        let key = object.key();
        let known = S::objects(self).get(&key).filter(|known| {
            known.spec == object.spec
                && known.created() == object.created()
                && known.generation() == object.generation()
                && known.metadata.labels == object.metadata.labels
                // The status of the Gateway's own Service has its addresses.
                && (S::KIND != Service::KIND || known.has_status_of(&object))
        });
        match known {
            Some(known) => object.spec = known.spec.clone(),
            None => self.count_change::<S>(),
        }
        S::objects_mut(self).insert(key.clone(), Box::new(object));
        ObjectId::of::<S>(&key)
    }

    fn remove<S: Stored>(&mut self, key: &Key) -> ObjectId {
        if S::objects_mut(self).remove(key).is_some() {
            self.count_change::<S>();
        }
        ObjectId::of::<S>(key)
    }

    fn count_change<S: Stored>(&mut self) {
        self.version += 1;
        if S::KIND != HttpRoute::KIND && S::KIND != GrpcRoute::KIND {
            self.context_version += 1;
        }
    }
}
