//! The attempts of a TCP connection. Each is one connect, and the first that succeeds is the last.

use evenkeel_pool::LocalRef;
use http::{Method, Version};
use tokio::time::Instant;

use super::Attempts;
use crate::forward::hash_key;
use crate::protocol::connection_ends::ConnectionEnds;
use crate::protocol::message::{OwnedFields, RequestHead};
use crate::routing::pool_ref::PoolRef;

impl Attempts {
    /// A connection is balanced as a request without fields would be, and `hash` goes by its client's address.
    pub(crate) fn for_tcp(pool_ref: LocalRef<PoolRef>, ends: ConnectionEnds, now: Instant) -> Self {
        let config = pool_ref.settings();
        let hash_key = hash_key::of_connection(&config, ends.client());
        let head = RequestHead {
            method: &Method::CONNECT,
            target: b"/",
            authority: None,
            version: Version::HTTP_11,
            fields: &OwnedFields::new(),
        };
        Self { hash_key, deadline: None, ..Self::new(pool_ref, config, &head, ends, now) }
    }

    /// Tells the pool and the log that the present attempt has connected.
    pub(crate) fn record_tcp_connect(&mut self, now: Instant) {
        self.connected(false);
        self.logged(now);
        if let Some(lease) = &mut self.lease {
            lease.connected(now);
        }
    }
}
