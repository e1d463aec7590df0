//! A listener's `tcp`, and the checks of the listener's keys that go with it.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::error::ConfigError;
use crate::server::ListenerConfig;
use crate::values::networks::Networks;

/// Where a listener sends connections that it does not read as HTTP.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct TcpConfig {
    /// The pool whose backends get the connections.
    #[schemars(example = &"db")]
    pub pool: String,
    /// The only clients that may reach this pool here. Default: all that the listener lets in.
    pub allow: Option<Networks>,
    /// Clients that may not reach this pool here, even if `allow` has them.
    #[serde(default)]
    pub deny: Networks,
}

impl TcpConfig {
    /// Whether this block's `allow` and `deny` let the client in.
    pub fn admits(&self, client: IpAddr) -> bool {
        is_admitted(client, self.allow.as_ref(), &self.deny)
    }
}

impl ListenerConfig {
    /// Whether the listener's own `allow` and `deny` let the client in.
    pub fn admits(&self, client: IpAddr) -> bool {
        is_admitted(client, self.allow.as_ref(), &self.deny)
    }

    /// Whether any of the listener's connections go to the routes.
    pub fn serves_http(&self) -> bool {
        self.tcp.is_none() && self.tls.as_ref().is_none_or(|tls| tls.has_certificates())
    }

    /// The pools that get whole connections from the listener. A pool may be repeated.
    pub fn tcp_pools(&self) -> impl Iterator<Item = &str> {
        let by_name = self.tls.iter().flat_map(|tls| tls.passthrough.entries());
        self.tcp.iter().map(|tcp| &*tcp.pool).chain(by_name.map(|(_, pool)| pool))
    }

    /// Refuses the keys that only mean something with HTTP, or only without it.
    pub(crate) fn check_protocol_keys(&self) -> Result<(), ConfigError> {
        const FOR_HTTP: &str = "is only for a listener that serves HTTP; leave it out";
        const FOR_TCP: &str = "is only for a listener that serves no HTTP; put it on the routes";
        let serves_http = self.serves_http();
        let rows = [
            ("h2c", self.h2c && !serves_http, FOR_HTTP),
            ("client_ip_header", self.client_ip_header.is_some() && !serves_http, FOR_HTTP),
            ("allow", self.allow.is_some() && serves_http, FOR_TCP),
            ("deny", !self.deny.is_empty() && serves_http, FOR_TCP),
        ];
        match rows.into_iter().find(|&(_, is_misplaced, _)| is_misplaced) {
            Some((key, _, message)) => Err(ConfigError::new(message).under(key)),
            None => Ok(()),
        }
    }
}

fn is_admitted(client: IpAddr, allow: Option<&Networks>, deny: &Networks) -> bool {
    allow.is_none_or(|allow| allow.contains(client)) && !deny.contains(client)
}
