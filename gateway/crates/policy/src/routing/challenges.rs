//! The answers to ACME's HTTP-01 challenges (RFC 8555, section 8.3).

use std::collections::HashMap;
use std::sync::Arc;

use evenkeel_config::{Action, ErrorPages, Page, RouteConfig};
use evenkeel_pool::{LocalRef, ShardedArc};
use parking_lot::Mutex;

use crate::routing::route::{Route, RouteState};

/// The pending challenges. No other token is answered, so a backend can still run an ACME client of its own.
#[derive(Default)]
pub struct HttpChallenges(Mutex<HashMap<Vec<u8>, ShardedArc<Route>>>);

impl HttpChallenges {
    pub fn insert(&self, token: &str, answer: &str) {
        let mut config = RouteConfig::default();
        config.action = Action::Respond(Page::with_text(answer.into()));
        let route = Route::new(&config, &ErrorPages::new(), &HashMap::new(), RouteState::default());
        self.0.lock().insert(token.into(), Arc::new(route).into());
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub(crate) fn route(&self, target: &[u8]) -> Option<LocalRef<Route>> {
        let token = target.strip_prefix(b"/.well-known/acme-challenge/")?;
        self.0.lock().get(token).map(ShardedArc::local_ref)
    }
}
