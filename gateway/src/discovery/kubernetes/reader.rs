//! One pool's view of a Service's slices.

use std::time::Duration;

use evenkeel_config::{Address, ServicePort};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::endpoint_slice::EndpointSlice;
use super::tenant_slice::pods;
use crate::discovery::Recipient;

/// How long a pool keeps backends that its slices no longer give it, while its configuration may be behind
/// them. This is longer than a change waits for failing watches.
pub(super) const GRACE: Duration = Duration::from_secs(15);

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

    /// Gives the present grace, if there is one, its whole time again.
    pub fn restart_grace(&self) {
        if let Some(began) = self.grace_began.lock().as_mut() {
            *began = Instant::now();
        }
    }

    /// Offers the pool the pods in `slices`. For [`GRACE`], a backend stays while a slice lists its address
    /// and port under another name. Kubernetes renames a port in the slices after the Service, and two
    /// watches report those changes in either order.
    pub fn update<'a>(&self, slices: impl Iterator<Item = &'a EndpointSlice>) {
        let mut grace_began = self.grace_began.lock();
        let began = grace_began.take().unwrap_or_else(Instant::now);
        let snapshot = self.recipient.pool.snapshot.load();
        let is_kept = |address| {
            snapshot.member(Address::Ip(address)).is_some()
                && grace_began.insert(began).elapsed() < GRACE
        };
        self.recipient.offer_addresses(pods(slices, self.port.as_ref(), is_kept));
    }
}
