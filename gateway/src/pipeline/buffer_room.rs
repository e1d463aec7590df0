//! Where a request's two bodies get their spools.

use crate::buffers::{Direction, Spool};
use crate::downstream::Connection;
use crate::shared_state::SharedState;

/// The room that one connection's bodies may use.
#[derive(Clone, Copy)]
pub struct BufferRoom<'a> {
    pub shared: &'a SharedState,
    pub connection: &'a Connection,
}

impl BufferRoom<'_> {
    pub fn new_spool(self, direction: Direction) -> Box<Spool> {
        let limits = &self.shared.generation().config.server.buffers;
        let connection = self.connection.buffered.get_or_init(Default::default);
        Box::new(Spool::new(direction, limits, &self.shared.buffers, connection))
    }

    /// Whether a body of this length is within `per_body`.
    pub fn could_hold(self, length: u64) -> bool {
        length <= self.shared.generation().config.server.buffers.per_body
    }

    pub fn count_overflow(self, direction: Direction) {
        self.shared.buffers.count_overflow(direction);
    }
}
