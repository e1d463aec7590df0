//! `mirror`: a copy of a request for another pool. The real request never waits for it.

use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::attempts::Attempts;
use crate::client::DownstreamPeer;
use crate::message::{Fields, RequestHead};
use crate::request::RequestState;
use crate::subrequest::{Subrequest, Upstream};

const MAX_BODY_BYTES: usize = 1 << 20;
/// For the whole process, so that a hung pool takes only so many descriptors and so much memory.
static PLACES: Semaphore = Semaphore::const_new(256);

pub struct Mirror {
    request: Subrequest,
    attempts: Attempts,
    body: Vec<u8>,
    _place: SemaphorePermit<'static>,
}

impl RequestState {
    /// For a request that goes to a pool: its copy, if it is its turn to have one.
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
        let (request, attempts) = Subrequest::copy(self, request, peer, pool_ref, None);
        Some(Box::new(Mirror { request, attempts, body: Vec::new(), _place }))
    }
}

impl Mirror {
    /// `piece` ends at byte `total` of the body; after a retry, it may repeat what came before. `None` if the
    /// body is too large to copy.
    pub fn collect(mut self: Box<Self>, piece: &[u8], total: usize) -> Option<Box<Self>> {
        let start = piece.len().checked_sub(total.saturating_sub(self.body.len()));
        let Some(start) = start.filter(|_| total <= MAX_BODY_BYTES) else {
            self.attempts.pool_ref.pool.traffic.dropped_mirrors.fetch_add(1, Relaxed);
            return None;
        };
        self.body.extend_from_slice(&piece[start..]);
        Some(self)
    }

    /// Once the body is whole. Run it as a task of its own.
    pub async fn send(self: Box<Self>, upstream: &impl Upstream) {
        let Self { request, attempts, body, _place } = *self;
        let _ = Subrequest { body: body.into(), ..request }.send(attempts, upstream).await;
    }
}
