//! Tables of objects, in YAML, and of what they translate to. This file has what the tables share.

mod backends;
mod changes;
mod listeners;
mod routes;

use std::sync::LazyLock;

use base64::Engine;
use evenkeel_watch::Change;
use serde_json::{Value, json};

use super::*;
use crate::cluster::{KindVisitor, Stored};
use crate::objects::Object;
use crate::status::{Condition, Status};

/// The Gateway `infra/edge` with one plain listener for all namespaces, and two Services.
const SITE: &str = "
Gateway infra/edge: {listeners: [{name: http, port: 80, protocol: HTTP, allowedRoutes: {namespaces: {from: All}}}]}
Service shop/web: {ports: [{name: http, port: 80}]}
Service shop/api: {ports: [{name: http, port: 80}, {name: rpc, port: 90, appProtocol: kubernetes.io/h2c}]}
";

/// A certificate that can also serve as a CA, and its key, in PEM.
static KEY_PAIR: LazyLock<[String; 2]> = LazyLock::new(|| {
    let pair = rcgen::generate_simple_self_signed(["shop.test".into()]).unwrap();
    [pair.cert.pem(), pair.signing_key.serialize_pem()]
});

/// A cluster, and a translator that has seen all its states.
struct Site {
    cluster: Cluster,
    translator: Translator,
    config: Option<Config>,
    statuses: Statuses,
    /// Each object that is written is a second younger than the one before.
    clock: i64,
}

fn translator() -> Translator {
    Translator::new(Deployment {
        gateway: Key::new("infra", "edge"),
        base: BaseConfig::load(None, None).unwrap(),
        bind: vec![[0, 0, 0, 0].into()],
        proxy_protocol: false,
        addresses: Vec::new(),
        service: Some(Key::new("infra", "edge")),
    })
}

impl Site {
    /// [`SITE`], and then `objects`.
    fn with(objects: &str) -> Self {
        let mut site = Self {
            cluster: Cluster::default(),
            translator: translator(),
            config: None,
            statuses: Statuses::new(),
            clock: 0,
        };
        site.apply(SITE);
        site.apply(objects);
        site
    }

    /// Writes a mapping from `KIND NAMESPACE/NAME` to each object's spec, and returns whether that has
    /// given a new configuration. `null` deletes an object, and `valid` is a usable Secret or ConfigMap.
    fn apply(&mut self, objects: &str) -> bool {
        let objects: Option<serde_yaml::Mapping> = serde_yaml::from_str(objects).unwrap();
        for (title, spec) in objects.unwrap_or_default() {
            let (kind, name) = title.as_str().unwrap().split_once(' ').unwrap();
            self.clock += 1;
            let object = object(kind, name, serde_json::to_value(spec).unwrap(), self.clock);
            let mut writer = Writer { cluster: &mut self.cluster, kind, object: Some(object) };
            Cluster::for_each_kind(&mut writer);
            assert!(writer.object.is_none(), "{kind} is no kind");
        }
        self.translate(&Unbound::new())
    }

    fn translate(&mut self, unbound: &Unbound) -> bool {
        let translation = self.translator.translate(&self.cluster, unbound);
        self.statuses = translation.statuses;
        translation.config.map(|config| self.config = Some(config.unwrap())).is_some()
    }

    fn config(&self) -> &Config {
        self.config.as_ref().unwrap()
    }

    /// Each route as `evenkeel check` shows it, in the order in which requests try them.
    fn routes(&self) -> Vec<String> {
        let mut routes = Vec::from_iter(&self.config().routes);
        routes.sort_by_key(|route| (route.host.rank(), route.rank()));
        let line = |route: &&Arc<evenkeel_config::RouteConfig>| {
            format!("{route} -> {}", route.outcome()).replace(" on port-80 ", " ")
        };
        routes.iter().map(line).collect()
    }

    /// The conditions of `KIND NAMESPACE/NAME` that tell of a fault, as `[LISTENER:]TYPE=REASON`.
    fn faults(&self, title: &str) -> Vec<String> {
        let is_fault = |own: &&Condition| own.reason != own.kind;
        let lines = |place: &str, conditions: &[Condition]| {
            let faults = conditions.iter().filter(is_fault);
            Vec::from_iter(faults.map(|own| format!("{place}{}={}", own.kind, own.reason)))
        };
        match self.status(title).unwrap_or_else(|| panic!("{title} has no status")) {
            Status::Whole { conditions, listeners, .. } => {
                let of_listeners = listeners
                    .iter()
                    .flat_map(|own| lines(&format!("{}:", own.name), &own.conditions));
                lines("", conditions).into_iter().chain(of_listeners).collect()
            }
            Status::Entries(all) => all.iter().flat_map(|own| lines("", &own.conditions)).collect(),
        }
    }

    fn status(&self, title: &str) -> Option<&Status> {
        let mut statuses = self.statuses.iter();
        let found = statuses.find(|(id, _)| format!("{} {}", id.kind.name, id.key) == title);
        found.map(|(_, status)| &**status)
    }
}

fn object(kind: &str, name: &str, spec: Value, created: i64) -> Value {
    let created = chrono::DateTime::from_timestamp(created, 0).unwrap().to_rfc3339();
    let mut metadata = json!({"name": name, "creationTimestamp": created});
    if let Some((namespace, name)) = name.split_once('/') {
        (metadata["namespace"], metadata["name"]) = (namespace.into(), name.into());
    }
    let [certificate, key] = &*KEY_PAIR;
    let encoded = |text| base64::engine::general_purpose::STANDARD.encode(text);
    match (kind, spec) {
        ("Namespace", labels) => {
            metadata["labels"] = labels;
            json!({"metadata": metadata, "spec": {}})
        }
        ("Secret", spec) if spec == "valid" => {
            json!({"metadata": metadata, "spec": {"tls.crt": encoded(certificate), "tls.key": encoded(key)}})
        }
        ("ConfigMap", spec) if spec == "valid" => {
            json!({"metadata": metadata, "spec": {"ca.crt": certificate}})
        }
        (_, spec) => json!({"metadata": metadata, "status": spec["status"], "spec": spec}),
    }
}

/// Writes `object` if its kind is the one that is visited.
struct Writer<'a> {
    cluster: &'a mut Cluster,
    kind: &'a str,
    object: Option<Value>,
}

impl KindVisitor for Writer<'_> {
    fn visit<S: Stored>(&mut self) {
        let Some(value) = self.object.take_if(|_| S::KIND.name == self.kind) else { return };
        let is_deleted = value["spec"].is_null();
        let mut object: Object<S> = serde_json::from_value(value).unwrap();
        if let Some(known) = S::objects(self.cluster).get(&object.key()) {
            object.metadata.creation_timestamp = known.metadata.creation_timestamp.clone();
        }
        self.cluster.apply(if is_deleted {
            Change::Deleted(object)
        } else {
            Change::Applied(object)
        });
    }
}

/// The HTTPRoute `shop/main` of our Gateway, with these keys beside its parent.
fn route(keys: &str) -> String {
    format!("HTTPRoute shop/main: {{parentRefs: [{{namespace: infra, name: edge}}], {keys}}}\n")
}
