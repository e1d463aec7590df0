//! The EndpointSlices of all Services, by Service.

use std::collections::HashMap;

use evenkeel_watch::Change;
use kube::ResourceExt;
use tokio::time::Instant;

use super::endpoint_slice::EndpointSlice;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ObjectName {
    pub namespace: String,
    pub name: String,
}

#[derive(Default)]
pub(super) struct SliceIndex {
    /// The slices by their Service. A Service without slices has no entry.
    slices: HashMap<ObjectName, Vec<EndpointSlice>>,
    /// The name of each slice's Service. An edit of its label moves a slice to another Service.
    service_of_slice: HashMap<ObjectName, String>,
    /// The slices that are gone from the cluster but are kept for now, and until when.
    kept_until: HashMap<ObjectName, Instant>,
}

impl SliceIndex {
    /// Takes in a change, and returns the Services that it affects. With `keep_until`, a deleted slice stays
    /// until then, and so do the slices of a Service that a list no longer has at all.
    pub fn apply(
        &mut self,
        change: Change<EndpointSlice>,
        keep_until: Option<Instant>,
    ) -> Vec<ObjectName> {
        match (change, keep_until) {
            (Change::Listed(all), _) => self.replace(all, keep_until),
            (Change::Applied(slice), _) => {
                let former = self.remove(&ObjectName::of(&slice));
                former.into_iter().chain([self.insert(slice)]).collect()
            }
            (Change::Deleted(slice), None) => Vec::from_iter(self.remove(&ObjectName::of(&slice))),
            (Change::Deleted(slice), Some(until)) => {
                self.kept_until.insert(ObjectName::of(&slice), until);
                vec![ObjectName::of_service(&slice)]
            }
        }
    }

    /// Removes the kept slices whose time is up, and returns their Services.
    pub fn expire(&mut self, now: Instant) -> Vec<ObjectName> {
        let due: Vec<_> = self.kept_until.extract_if(|_, until| *until <= now).collect();
        due.iter().filter_map(|(name, _)| self.remove(name)).collect()
    }

    fn replace(&mut self, all: Vec<EndpointSlice>, keep_until: Option<Instant>) -> Vec<ObjectName> {
        let Self { slices: mut vanished, kept_until: earlier, .. } = std::mem::take(self);
        let mut affected: Vec<_> = all.into_iter().map(|slice| self.insert(slice)).collect();
        vanished.retain(|service, _| !self.slices.contains_key(service));
        affected.extend(vanished.keys().cloned());
        for slice in vanished.into_values().flatten() {
            let name = ObjectName::of(&slice);
            if let Some(until) = earlier.get(&name).copied().or(keep_until)
                && !self.service_of_slice.contains_key(&name)
            {
                self.insert(slice);
                self.kept_until.insert(name, until);
            }
        }
        affected
    }

    /// Adds a slice that the index does not have, and returns its Service.
    fn insert(&mut self, slice: EndpointSlice) -> ObjectName {
        let name = ObjectName::of(&slice);
        let service = ObjectName::of_service(&slice);
        self.service_of_slice.insert(name, slice.service.clone());
        let slices = self.slices.entry(service.clone()).or_default();
        // Nearly every Service has one slice.
        slices.reserve_exact(1);
        slices.push(slice);
        service
    }

    /// Removes the slice of this name, and returns the Service that had it.
    fn remove(&mut self, name: &ObjectName) -> Option<ObjectName> {
        self.kept_until.remove(name);
        let service = ObjectName { name: self.service_of_slice.remove(name)?, ..name.clone() };
        let slices = self.slices.get_mut(&service)?;
        slices.retain(|other| other.name_any() != name.name);
        if slices.is_empty() {
            self.slices.remove(&service);
        }
        Some(service)
    }

    /// The Service's slices. The kept ones count only while no other has an endpoint, since their pods may
    /// be gone, or may belong to the Service that this one has replaced.
    pub fn slices_of(&self, service: &ObjectName) -> impl Iterator<Item = &EndpointSlice> {
        let slices = self.slices.get(service).into_iter().flatten();
        let is_live = |slice: &EndpointSlice| !self.kept_until.contains_key(&ObjectName::of(slice));
        let needs_kept = slices.clone().all(|slice| slice.endpoints.is_empty() || !is_live(slice));
        slices.filter(move |slice| needs_kept || is_live(slice))
    }
}

impl ObjectName {
    fn of(slice: &EndpointSlice) -> Self {
        Self { namespace: slice.namespace().unwrap_or_default(), name: slice.name_any() }
    }

    fn of_service(slice: &EndpointSlice) -> Self {
        Self { namespace: slice.namespace().unwrap_or_default(), name: slice.service.clone() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    /// A slice of the Service that the first letter of its name stands for.
    fn slice(name: &str) -> EndpointSlice {
        let metadata = json!({"name": name, "labels": {"kubernetes.io/service-name": name[..1]}});
        serde_json::from_value(json!({"metadata": metadata, "addressType": "IPv4"})).unwrap()
    }

    fn list(names: &str) -> Change<EndpointSlice> {
        Change::Listed(names.split_whitespace().map(slice).collect())
    }

    fn names(index: &SliceIndex) -> String {
        let mut names = Vec::from_iter(index.slices.values().flatten().map(ResourceExt::name_any));
        names.sort();
        names.join(" ")
    }

    #[test]
    fn deleted_slices_are_kept_only_on_request_and_only_until_their_time() {
        let (mut index, now) = (SliceIndex::default(), Instant::now());
        let later = now + Duration::from_secs(1);
        index.apply(list("a1 a2 b1 c1"), None);
        index.apply(Change::Deleted(slice("c1")), None);
        for name in ["a1", "a2", "b1"] {
            index.apply(Change::Deleted(slice(name)), Some(later));
        }
        index.apply(Change::Applied(slice("b1")), Some(later));
        assert!(index.expire(now).is_empty());
        assert_eq!(names(&index), "a1 a2 b1");
        assert!(index.expire(later).iter().all(|service| service.name == "a"));
        assert_eq!(names(&index), "b1");
    }

    #[test]
    fn a_kept_slice_counts_only_while_its_service_has_no_other_endpoints() {
        let (mut index, until) = (SliceIndex::default(), Some(Instant::now()));
        let with_pod = |name| EndpointSlice {
            endpoints: serde_json::from_value(json!([{"addresses": ["192.0.2.1"]}])).unwrap(),
            ..slice(name)
        };
        index.apply(Change::Listed(vec![with_pod("a1"), with_pod("a2")]), None);
        for (change, expected) in [
            (Change::Deleted(slice("a1")), "a2"),
            (Change::Deleted(slice("a2")), "a1 a2"),
            (Change::Applied(slice("a3")), "a1 a2 a3"),
            (Change::Applied(with_pod("a3")), "a3"),
        ] {
            let affected = index.apply(change, until);
            let names = Vec::from_iter(index.slices_of(&affected[0]).map(ResourceExt::name_any));
            assert_eq!(names.join(" "), expected);
        }
    }

    #[test]
    fn a_list_keeps_only_services_that_it_lacks_and_another_list_does_not_prolong_that() {
        let (mut index, now) = (SliceIndex::default(), Instant::now());
        index.apply(list("a1 a2 b1 b2 c1"), None);
        index.apply(list("a1 a2 b1 b2"), None);
        index.apply(list("b2"), Some(now));
        assert_eq!(names(&index), "a1 a2 b2");
        index.apply(list("b2"), Some(now + Duration::from_secs(1)));
        index.expire(now);
        assert_eq!(names(&index), "b2");
    }
}
