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
    /// The copy of a request that goes to a pool, if the route's `mirror` chooses that request.
    #[inline]
    pub fn mirror(
        &self,
        request: &RequestHead<'_, impl Fields + ?Sized>,
        peer: &DownstreamPeer,
    ) -> Option<Box<Mirror>> {
        let route = self.routed.route.as_ref()?;
        let (pool_ref, percent) =
            (route.mirror_pool.as_ref()?, route.config.mirror.as_ref()?.percent);
        if request.fields.value("upgrade").is_some() {
            return None;
        }
        let turn = route.state.mirror_turns.as_ref()?.fetch_add(1, Relaxed) as f64;
        let due = |turns: f64| (turns * percent / 100.0).floor();
        if due(turn + 1.0) == due(turn) {
            return None;
        }
        let dropped = |_: &_| _ = pool_ref.pool.traffic.dropped_mirrors.fetch_add(1, Relaxed);
        let _place = PLACES.try_acquire().inspect_err(dropped).ok()?;
        let (request, attempts) = self.subrequest(request, peer, pool_ref, None, |_| true);
        Some(Box::new(Mirror { request, attempts, _place }))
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
