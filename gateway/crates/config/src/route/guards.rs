//! What a route's guards come to, and what they protect.

use std::net::IpAddr;
use std::path::Path;

use super::RouteConfig;

impl RouteConfig {
    /// Whether it has a guard that holds on other routes too. `max_body_size` is for its own route only.
    #[inline]
    pub fn has_guard(&self) -> bool {
        self.internal || self.checks_clients() || self.has_limits()
    }

    /// Whether it lets only some clients in, by address or by credentials.
    #[inline]
    pub fn checks_clients(&self) -> bool {
        self.allow.is_some() || !self.deny.is_empty() || self.asks_for_credentials()
    }

    #[inline]
    pub fn asks_for_credentials(&self) -> bool {
        self.auth.is_some() || self.basic_auth.is_some() || self.jwt.is_some()
    }

    /// Whether `allow` and `deny` let this client in.
    #[inline]
    pub fn admits(&self, client: IpAddr) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow.contains(client))
            && !self.deny.contains(client)
    }

    /// Whether it has `allow: []` and no pool, and so exists only to close its path.
    pub fn admits_nobody(&self) -> bool {
        self.allow.as_ref().is_some_and(|allow| allow.is_empty()) && self.action.pools().is_empty()
    }

    /// Whether it checks clients in a way that `other` does not.
    pub fn checks_more_than(&self, other: &Self) -> bool {
        let passwords = |route: &Self| {
            route.basic_auth.as_ref().map(|basic| std::sync::Arc::as_ptr(&basic.users))
        };
        (self.internal && !other.internal)
            || (self.allow.is_some() && self.allow != other.allow)
            || (!self.deny.is_empty() && self.deny != other.deny)
            || (self.basic_auth.is_some() && passwords(self) != passwords(other))
            || (self.jwt.is_some() && self.jwt != other.jwt)
            || (self.auth.is_some() && self.auth != other.auth)
    }

    /// Whether another route's `redirect: https` takes its plain requests. One that only answers by itself
    /// has nothing to hide, unless it asks for credentials.
    pub fn needs_https(&self) -> bool {
        (self.has_destination() || self.asks_for_credentials())
            && !self.allow_http
            && self.https_redirect.is_none()
    }

    pub fn files_root(&self) -> Option<&Path> {
        self.files.as_ref().map(|files| &*files.real_root)
    }

    /// Whether it leads to a pool or to files, and does not only answer by itself.
    pub fn has_destination(&self) -> bool {
        self.files.is_some() || !self.action.pools().is_empty()
    }
}
