//! What a request does next: take a stored response, wait for another's fetch, or fetch.

use std::borrow::Cow;
use std::sync::Arc;

use evenkeel_policy::CacheRequest;
use evenkeel_policy::message::Fields;
use http::Method;
use tokio::time::Instant;

use super::Cache;
use super::fetch::Fetch;
use super::freshness::Demands;
use super::permit::{Permit, Waiter};
use super::sharing::may_answer;
use super::status::Forwarded;
use super::store::{Key, Slot};
use super::stored::Stored;

/// What a request does next.
pub enum Step {
    Hit(Arc<Stored>),
    /// Answer with an expired response, and renew it in the background unless another request is doing that.
    Stale(Arc<Stored>, Option<Box<Fetch>>),
    /// Wait for another request's fetch. If that fails, the expired response may be fit to answer.
    Wait(Waiter, Forwarded, Option<Arc<Stored>>),
    Fetch(Box<Fetch>),
}

/// The key that a request's response belongs under, and what was there.
struct Found<'a> {
    key: Cow<'a, [u8]>,
    stored: Option<Arc<Stored>>,
}

/// What a request that needs a backend may do about other requests for its key.
#[derive(Clone, Copy)]
struct Role {
    may_lead: bool,
    may_follow: bool,
}

enum Turn {
    Fetch(Permit),
    Follow(Waiter),
}

impl Cache {
    /// Whether the cache may answer the request and store its response. Only the backend can judge `If-Match` and
    /// `If-Unmodified-Since`.
    pub fn takes(request: &CacheRequest) -> bool {
        ["if-match", "if-unmodified-since"].iter().all(|name| request.fields.value(name).is_none())
            && !request.fields.has_item("cache-control", "no-store")
    }

    /// Decides a request's next step, which is not a wait unless it `may_wait`.
    pub fn next_step(
        self: &Arc<Self>,
        request: &CacheRequest,
        may_wait: bool,
        now: Instant,
    ) -> Step {
        let demands = Demands::of(&request.fields);
        loop {
            let found = self.find(request);
            if let Some(step) = self.step_for(request, &found, demands, may_wait, now) {
                return step;
            }
        }
    }

    fn find<'a>(&self, request: &'a CacheRequest) -> Found<'a> {
        let get = |key: &[u8]| self.state.lock().store.get(key).cloned();
        let (key, slot) = match get(&request.key) {
            Some(Slot::Variants(vary)) => {
                let key = vary.key_for(request);
                let slot = get(&key);
                (Cow::Owned(key), slot)
            }
            slot => (Cow::Borrowed(&request.key[..]), slot),
        };
        let stored = match slot {
            Some(Slot::Response(stored)) => Some(stored),
            Some(Slot::Variants(_)) | None => None,
        };
        Found { key, stored }
    }

    /// `None` if the store has changed since the response was `found`, so that the request must look again.
    fn step_for(
        self: &Arc<Self>,
        request: &CacheRequest,
        found: &Found<'_>,
        demands: Demands,
        may_wait: bool,
        now: Instant,
    ) -> Option<Step> {
        let route = &request.settings;
        let stored = found.stored.clone().filter(|own| may_answer(request.requester, &own.head));
        let mut why = Forwarded::Miss;
        if let Some(stored) = &stored {
            let freshness = &stored.head.freshness;
            let is_fresh = freshness.is_fresh(route, now);
            if demands.are_met_by(freshness, route, now) {
                if is_fresh {
                    return Some(Step::Hit(stored.clone()));
                }
                if freshness.is_usable_at_once(route, now) {
                    return self.renew_in_background(request, found, stored, now);
                }
            }
            why = if is_fresh { Forwarded::Request } else { Forwarded::Stale };
        }
        if request.method == Method::HEAD {
            return Some(Step::Fetch(Fetch::new(request, why, stored, None, now)));
        }
        let is_shared = self.is_likely_shared(&found.key, request.requester);
        let role = Role {
            may_lead: is_shared,
            may_follow: is_shared && may_wait && !demands.need_backend(),
        };
        Some(match self.take_turn(request, found, role, now)? {
            Turn::Fetch(permit) => Step::Fetch(Fetch::new(request, why, stored, Some(permit), now)),
            Turn::Follow(waiter) => Step::Wait(waiter, why, stored),
        })
    }

    fn renew_in_background(
        self: &Arc<Self>,
        request: &CacheRequest,
        found: &Found<'_>,
        stale: &Arc<Stored>,
        now: Instant,
    ) -> Option<Step> {
        let role = Role { may_lead: true, may_follow: true };
        let fetch = match self.take_turn(request, found, role, now)? {
            Turn::Fetch(permit) => {
                Some(Fetch::in_background(request, Some(stale.clone()), permit, now))
            }
            Turn::Follow(_) => None,
        };
        Some(Step::Stale(stale.clone(), fetch))
    }

    /// `None` if the store has changed since the response was `found`.
    fn take_turn(
        self: &Arc<Self>,
        request: &CacheRequest,
        found: &Found<'_>,
        role: Role,
        now: Instant,
    ) -> Option<Turn> {
        let (key, requester) = (Key::from(&*found.key), request.requester);
        let mut state = self.state.lock();
        if !state.store.still_has(&key, found.stored.as_ref()) {
            return None;
        }
        Some(match state.fetches.leader(&key, requester) {
            Some(waiter) if role.may_follow => Turn::Follow(waiter),
            leader => {
                let leads_from = (role.may_lead && leader.is_none()).then_some(now);
                Turn::Fetch(state.fetches.begin(self, key, requester, leads_from))
            }
        })
    }
}
