//! One pool's view of a Service's slices.

use std::time::Duration;

use evenkeel_config::{Address, ServicePort};
use evenkeel_watch::FailingWatches;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::endpoint_slice::EndpointSlice;
use super::tenant_slice::pods;
use crate::discovery::Recipient;

/// How long a pool keeps backends that its slices no longer give it, while its configuration may be behind
/// them. This is longer than a change waits for [`FailingWatches`].
const GRACE: Duration = Duration::from_secs(15);

pub(super) struct Reader {
    port: Option<ServicePort>,
    pub recipient: Recipient,
    /// When the present grace began.
    grace_began: Mutex<Option<Instant>>,
}

impl Reader {
    pub fn new(port: Option<ServicePort>, recipient: Recipient) -> Self {
        Self { port, recipient, grace_began: Mutex::default() }
    }

    /// Whether the reader needs an update when time has passed, although no slice has changed.
    pub fn is_in_grace(&self) -> bool {
        self.grace_began.lock().is_some()
    }

    /// Offers the pool the pods in `slices`. In two cases, its backends stay for [`GRACE`]:
    ///
    /// - A slice lists a backend's address and port under another name. Kubernetes renames a port in the
    ///   slices after the Service, and two watches report those changes in either order.
    /// - The Service has lost all its slices while a watch is failing. The change that moved its routes
    ///   elsewhere may be waiting for that watch.
    pub fn update(&self, slices: &[EndpointSlice], failing: &FailingWatches) {
        let mut grace_began = self.grace_began.lock();
        let earlier = grace_began.take();
        let mut is_within_grace =
            || grace_began.get_or_insert(earlier.unwrap_or_else(Instant::now)).elapsed() < GRACE;
        let has_vanished = slices.is_empty() && !self.recipient.state.backends().is_empty();
        if has_vanished && (earlier.is_some() || failing.any()) && is_within_grace() {
            return;
        }
        let snapshot = self.recipient.pool.snapshot.load();
        let is_kept =
            |address| snapshot.member(Address::Ip(address)).is_some() && is_within_grace();
        self.recipient.offer_addresses(pods(slices, self.port.as_ref(), is_kept));
    }
}
