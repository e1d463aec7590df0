//! `mirror`: a copy of a request for another pool. The real request never waits for it.

use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::admission::services::Services;
use crate::admission::subrequest::Subrequest;
use crate::forward::attempts::Attempts;
use crate::protocol::message::{Fields, RequestHead};
use crate::request::RequestState;
use crate::routing::client::DownstreamPeer;

const MAX_BODY_BYTES: usize = 1 << 20;
/// The limit on copies in the whole process, so that a hung pool holds few descriptors and little memory.
static PLACES: Semaphore = Semaphore::const_new(256);

/// The copy of one request, while it waits for the rest of that request's body.
pub struct Mirror {
    request: Subrequest,
    attempts: Attempts,
    _place: SemaphorePermit<'static>,
}

impl RequestState {
    /// Gives `take` a copy of a request that goes to a pool, for each of the route's mirrors that chooses that
    /// request.
    #[inline]
    pub fn for_each_mirror(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
        mut take: impl FnMut(Box<Mirror>),
    ) {
        let Some(route) = &self.routed.route else { return };
        let Some(turns) = &route.state.mirror_turns else { return };
        if request.fields.value("upgrade").is_some() {
            return;
        }
        let turn = turns.fetch_add(1, Relaxed) as f64;
        for (mirror, pool_ref) in route.config.mirrors().iter().zip(&route.mirror_pools) {
            let due = |turns: f64| (turns * mirror.percent / 100.0).floor();
            if due(turn + 1.0) == due(turn) {
                continue;
            }
            let Ok(_place) = PLACES.try_acquire() else {
                pool_ref.pool.traffic.dropped_mirrors.fetch_add(1, Relaxed);
                continue;
            };
            let (request, attempts) = self.subrequest(request, peer, pool_ref, None, |_| true);
            take(Box::new(Mirror { request, attempts, _place }));
        }
    }
}

impl Mirror {
    /// Adds the next piece of the body. `None` if the body is too large to copy.
    pub fn collect(mut self: Box<Self>, piece: &[u8]) -> Option<Box<Self>> {
        if self.request.body.len() + piece.len() > MAX_BODY_BYTES {
            self.attempts.pool_ref.pool.traffic.dropped_mirrors.fetch_add(1, Relaxed);
            return None;
        }
        self.request.body.extend_from_slice(piece);
        Some(self)
    }

    /// Sends the copy, and drops the answer. Run it as a task of its own, once the body is whole.
    pub async fn send(self: Box<Self>, services: &impl Services) {
        let Self { request, attempts, _place } = *self;
        let _ = request.send(attempts, services).await;
    }
}
