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
    /// How the path of every challenge begins. The token follows.
    pub const PATH: &[u8] = b"/.well-known/acme-challenge/";

    /// Takes the tokens that are to be answered from now on, each with its answer.
    pub fn replace(&self, answers: Vec<(String, String)>) {
        let route = |(token, answer): (String, String)| {
            let mut config = RouteConfig::default();
            config.action = Action::Respond(Page::with_text(answer));
            let route =
                Route::new(&config, &ErrorPages::new(), &HashMap::new(), RouteState::default());
            (token.into(), Arc::new(route).into())
        };
        *self.0.lock() = answers.into_iter().map(route).collect();
    }

    pub(crate) fn route(&self, target: &[u8]) -> Option<LocalRef<Route>> {
        let token = target.strip_prefix(Self::PATH)?;
        self.0.lock().get(token).map(ShardedArc::local_ref)
    }
}
