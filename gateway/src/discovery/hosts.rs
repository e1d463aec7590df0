//! Host names that are not backends, kept resolved as a source's are.

use std::net::IpAddr;
use std::sync::Arc;

use evenkeel_config::{BackendParams, DnsServer, Endpoint, Entry, HostName};

use super::RESOLVE_TIMEOUT;
use super::names::{KnownAddresses, Names};
use super::resolver::{Family, Resolver};

pub struct Hosts {
    names: Names,
    known: KnownAddresses,
}

impl Hosts {
    pub fn new(servers: &[DnsServer]) -> Self {
        let (resolver, known) =
            (Arc::new(Resolver::new(servers, false)), KnownAddresses::default());
        Self { names: Names::new(resolver, Family::Ipv4ElseIpv6, known.clone()), known }
    }

    /// Follows the names among `endpoints` and no others, and waits a little for the new ones.
    pub async fn track(&mut self, endpoints: impl Iterator<Item = Endpoint>) {
        let entries: Vec<_> = endpoints
            .map(|endpoint| Entry { endpoint, params: BackendParams::default() })
            .collect();
        self.names.track(&entries, RESOLVE_TIMEOUT);
        while self.names.is_worth_waiting_for() {
            self.names.progress().await;
        }
    }

    /// Looks names up again as they expire. Never returns, and is safe to cancel.
    pub async fn refresh(&mut self) {
        loop {
            self.names.progress().await;
        }
    }

    pub fn error(&self) -> Option<String> {
        self.names.error()
    }

    pub fn addresses(&self, name: &HostName) -> Vec<IpAddr> {
        self.known.lock().get(name).cloned().unwrap_or_default()
    }
}
