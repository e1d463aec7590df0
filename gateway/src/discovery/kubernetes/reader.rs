//! One pool's view of a Service's slices.

use std::time::Duration;

use evenkeel_config::{Address, ServicePort};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::endpoint_slice::EndpointSlice;
use super::tenant_slice::pods;
use crate::discovery::Recipient;

/// How long a Service and its slices may disagree on the name of a port. Kubernetes renames the port in the
/// slices after the Service, and two watches report those changes in either order.
const RENAME_GRACE: Duration = Duration::from_secs(10);

pub(super) struct Reader {
    port: Option<ServicePort>,
    pub recipient: Recipient,
    /// Since when a slice has had the pool's port under another name.
    renamed_since: Mutex<Option<Instant>>,
}

impl Reader {
    pub fn new(port: Option<ServicePort>, recipient: Recipient) -> Self {
        Self { port, recipient, renamed_since: Mutex::default() }
    }

    /// Whether the reader needs an update when time has passed, although no slice has changed.
    pub fn is_in_grace(&self) -> bool {
        self.renamed_since.lock().is_some()
    }

    /// Offers the pool the pods in `slices`. For [`RENAME_GRACE`], a backend of the pool stays while a slice
    /// lists its address and port under another name.
    pub fn update(&self, slices: &[EndpointSlice]) {
        let mut renamed_since = self.renamed_since.lock();
        let since = renamed_since.take().unwrap_or_else(Instant::now);
        let snapshot = self.recipient.pool.snapshot.load();
        let pods = pods(slices, self.port.as_ref(), |address| {
            let is_member = snapshot.member(Address::Ip(address)).is_some();
            if is_member {
                *renamed_since = Some(since);
            }
            is_member && since.elapsed() < RENAME_GRACE
        });
        self.recipient.offer_addresses(pods);
    }
}
