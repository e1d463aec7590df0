//! Fits what the controller has to say into an object's present status. What other controllers
//! and other Gateways have written stays, and so does the time of a condition that has not changed.

use serde_json::{Map, Value, json};

use super::{CONTROLLER_NAME, Condition, Entry, ListenerStatus, Status};
use crate::cluster::{Cluster, ObjectId, Observed};
use crate::objects::gateway::{Gateway, ListenerSet};
use crate::objects::policy::{BackendTlsPolicy, BalancingPolicy};
use crate::objects::route::{GrpcRoute, HttpRoute};
use crate::objects::{GATEWAY_GROUP, Key, Reference, Spec};

/// The API server refuses a whole status if one message is over 32,768 bytes.
const MAX_MESSAGE_CHARS: usize = 4_096;

/// Everything that goes into the new status of one object.
pub struct Merge<'a> {
    pub cluster: &'a Cluster,
    pub gateway: &'a Key,
    pub id: &'a ObjectId,
    pub observed: &'a Observed<'a>,
    /// The time of a condition that changes, as RFC 3339 writes it.
    pub now: &'a str,
}

/// The list in a shared status, the field that names each entry's parent, and the list's limit.
struct EntryList {
    name: &'static str,
    parent_field: &'static str,
    limit: usize,
}

impl EntryList {
    fn of(id: &ObjectId) -> Option<Self> {
        if id.is::<HttpRoute>() || id.is::<GrpcRoute>() {
            Some(Self { name: "parents", parent_field: "parentRef", limit: 32 })
        } else if id.is::<BackendTlsPolicy>() || id.is::<BalancingPolicy>() {
            Some(Self { name: "ancestors", parent_field: "ancestorRef", limit: 16 })
        } else {
            None
        }
    }
}

impl Merge<'_> {
    /// The fields of the status that must be written, or `None` if it is right as it is. Without a
    /// `wanted` status, our entries are taken out of a shared one.
    pub fn changed_fields(&self, wanted: Option<&Status>) -> Option<Map<String, Value>> {
        let present = &self.observed.status;
        let mut fields = match (wanted, EntryList::of(self.id)) {
            (Some(Status::Whole { conditions, listeners, other_fields }), _) => {
                let mut fields = other_fields.clone();
                fields.insert("conditions".into(), self.conditions(conditions, present));
                let listeners = listeners.iter().map(|listener| self.listener(listener));
                fields.insert("listeners".into(), listeners.collect());
                fields
            }
            (Some(Status::Entries(entries)), Some(list)) => self.entries(entries, &list),
            (None, Some(list)) => self.entries(&[], &list),
            (_, None) => return None,
        };
        let is_absent = |value: &Value| value.is_null() || *value == json!([]);
        fields.retain(|name, value| {
            *value != present[name] && !(is_absent(value) && is_absent(&present[name]))
        });
        (!fields.is_empty()).then_some(fields)
    }

    fn listener(&self, listener: &ListenerStatus) -> Value {
        let all = items(&self.observed.status["listeners"]);
        let present = all.iter().find(|own| own["name"] == listener.name);
        let kinds = listener.route_kinds.iter();
        json!({
            "name": listener.name,
            "supportedKinds": Value::from_iter(kinds.map(|kind| json!({"group": GATEWAY_GROUP, "kind": kind}))),
            "attachedRoutes": listener.attached_routes,
            "conditions": self.conditions(&listener.conditions, present.unwrap_or(&Value::Null)),
        })
    }

    /// Each entry keeps its place in the list, so that two Gateways never undo each other's order.
    fn entries(&self, wanted: &[Entry], list: &EntryList) -> Map<String, Value> {
        let written = |entry: &Entry, present: &Value| {
            json!({
                list.parent_field: entry.parent,
                "controllerName": CONTROLLER_NAME,
                "conditions": self.conditions(&entry.conditions, present),
            })
        };
        let mut missing: Vec<_> = wanted.iter().collect();
        let mut merged = Vec::new();
        for present in items(&self.observed.status[list.name]) {
            let parent = serde_json::from_value(present[list.parent_field].clone());
            let is_ours = |parent: &Reference| {
                present["controllerName"] == CONTROLLER_NAME && self.answers_for(parent)
            };
            match parent.ok().filter(is_ours) {
                Some(parent) => {
                    if let Some(index) = missing.iter().position(|entry| entry.parent == parent) {
                        merged.push(written(missing.remove(index), present));
                    }
                }
                None => merged.push(present.clone()),
            }
        }
        let room = list.limit.saturating_sub(merged.len());
        merged.extend(missing.into_iter().take(room).map(|entry| written(entry, &Value::Null)));
        Map::from_iter([(list.name.to_owned(), merged.into())])
    }

    /// Whether `parent` is our Gateway or one of its ListenerSets. A set that is gone has no Gateway
    /// left to clear its entries away, so any Gateway does that.
    fn answers_for(&self, parent: &Reference) -> bool {
        let key = parent.key(&self.id.key.namespace);
        if parent.is_to(ListenerSet::KIND, Gateway::KIND) {
            let set = self.cluster.listener_sets.get(&key);
            set.is_none_or(|set| set.spec.parent_ref.key(&key.namespace) == *self.gateway)
        } else {
            parent.is_to(Gateway::KIND, Gateway::KIND) && key == *self.gateway
        }
    }

    /// The conditions for the part of a status that is `present` now. A condition whose type has a
    /// domain belongs to another controller.
    fn conditions(&self, wanted: &[Condition], present: &Value) -> Value {
        let present = items(&present["conditions"]);
        let written = |condition: &Condition| {
            let status = if condition.holds { "True" } else { "False" };
            let unchanged =
                present.iter().find(|own| own["type"] == condition.kind && own["status"] == status);
            json!({
                "type": condition.kind,
                "status": status,
                "reason": condition.reason,
                "message": String::from_iter(condition.message.chars().take(MAX_MESSAGE_CHARS)),
                "observedGeneration": self.observed.generation,
                "lastTransitionTime": unchanged.map_or(json!(self.now), |own| own["lastTransitionTime"].clone()),
            })
        };
        let mut missing: Vec<_> = wanted.iter().collect();
        let mut merged = Vec::new();
        for condition in present {
            let kind = condition["type"].as_str().unwrap_or_default();
            match missing.iter().position(|own| own.kind == kind) {
                Some(index) => merged.push(written(missing.remove(index))),
                None if kind.contains(['/', '.']) => merged.push(condition.clone()),
                None => {}
            }
        }
        merged.extend(missing.into_iter().map(written));
        merged.into()
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::{ACCEPTED, Fault};

    fn merged(id: &ObjectId, status: &Value, wanted: Option<&Status>, now: &str) -> Option<Value> {
        let observed = Observed { resource_version: None, generation: 3, status: status.clone() };
        let (cluster, gateway) = (&Cluster::default(), &Key::new("infra", "edge"));
        Merge { cluster, gateway, id, observed: &observed, now }
            .changed_fields(wanted)
            .map(Value::from)
    }

    fn route() -> ObjectId {
        ObjectId::of::<HttpRoute>(&Key::new("infra", "shop"))
    }

    fn accepted_by_edge(fault: Option<&Fault>) -> Status {
        let parent = Reference { name: "edge".into(), ..Reference::default() };
        Status::Entries(vec![Entry {
            parent,
            conditions: vec![Condition::unless(ACCEPTED, fault)],
        }])
    }

    #[test]
    fn a_status_is_written_once_and_its_time_moves_only_with_its_truth() {
        let first = merged(&route(), &Value::Null, Some(&accepted_by_edge(None)), "noon").unwrap();
        assert_eq!(merged(&route(), &first, Some(&accepted_by_edge(None)), "night"), None);

        let time_after = |before: &Value, message, now| {
            let wanted = accepted_by_edge(Some(&Fault::new("Invalid", message)));
            let after = merged(&route(), before, Some(&wanted), now).unwrap();
            (after["parents"][0]["conditions"][0]["lastTransitionTime"].clone(), after)
        };
        let (time, refused) = time_after(&first, "one cause", "evening");
        assert_eq!(time, "evening");
        assert_eq!(time_after(&refused, "another cause", "night").0, "evening");
    }

    #[test]
    fn the_entries_of_other_gateways_and_controllers_stay_in_their_places() {
        let entry = |name, controller| json!({"parentRef": {"name": name}, "controllerName": controller, "conditions": []});
        let [sibling, own, foreign] = [
            entry("internal", CONTROLLER_NAME),
            entry("edge", CONTROLLER_NAME),
            entry("edge", "example.com/other"),
        ];
        let present = json!({"parents": [sibling, own, foreign]});

        let updated = merged(&route(), &present, Some(&accepted_by_edge(None)), "noon").unwrap();
        assert_eq!([&updated["parents"][0], &updated["parents"][2]], [&sibling, &foreign]);
        assert_eq!(updated["parents"][1]["conditions"][0]["observedGeneration"], 3);

        let detached = merged(&route(), &present, None, "noon").unwrap();
        assert_eq!(detached, json!({"parents": [sibling, foreign]}));
        assert_eq!(merged(&route(), &detached, None, "noon"), None);
        assert_eq!(merged(&route(), &Value::Null, None, "noon"), None);
    }

    #[test]
    fn a_condition_of_another_controller_stays_and_an_outdated_one_of_ours_goes() {
        let id = ObjectId::of::<Gateway>(&Key::new("infra", "edge"));
        let present =
            json!({"conditions": [{"type": "example.com/Dns"}, {"type": "ResolvedRefs"}]});
        let wanted = Status::Whole {
            conditions: vec![Condition::unless(ACCEPTED, None)],
            listeners: Vec::new(),
            other_fields: Map::new(),
        };
        let updated = merged(&id, &present, Some(&wanted), "noon").unwrap();
        let kinds = Vec::from_iter(items(&updated["conditions"]).iter().map(|own| &own["type"]));
        assert_eq!(kinds, ["example.com/Dns", "Accepted"]);
    }
}
