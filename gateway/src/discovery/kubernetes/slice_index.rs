//! The EndpointSlices of all Services, by Service.

use std::collections::HashMap;

use kube::ResourceExt;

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
}

impl SliceIndex {
    /// Adds a slice that the index does not have, and returns its Service.
    pub fn insert(&mut self, slice: EndpointSlice) -> ObjectName {
        let name = ObjectName::of(&slice);
        let service = ObjectName { name: slice.service.clone(), ..name.clone() };
        self.service_of_slice.insert(name, slice.service.clone());
        let slices = self.slices.entry(service.clone()).or_default();
        // Nearly every Service has one slice.
        slices.reserve_exact(1);
        slices.push(slice);
        service
    }

    /// Removes the stored slice of the same name, and returns the Service that had it.
    pub fn remove(&mut self, slice: &EndpointSlice) -> Option<ObjectName> {
        let name = ObjectName::of(slice);
        let service = ObjectName { name: self.service_of_slice.remove(&name)?, ..name };
        let slices = self.slices.get_mut(&service)?;
        slices.retain(|other| other.metadata.name != slice.metadata.name);
        if slices.is_empty() {
            self.slices.remove(&service);
        }
        Some(service)
    }

    pub fn slices_of(&self, service: &ObjectName) -> &[EndpointSlice] {
        self.slices.get(service).map_or(&[], Vec::as_slice)
    }
}

impl ObjectName {
    fn of(slice: &EndpointSlice) -> Self {
        Self { namespace: slice.namespace().unwrap_or_default(), name: slice.name_any() }
    }
}
