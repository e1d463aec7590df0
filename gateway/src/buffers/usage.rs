//! How much room buffered bodies take.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// What all of the process's buffered bodies hold, and how many have found no room.
#[derive(Default)]
pub struct BufferUsage {
    pub memory: ByteCount,
    pub disk: ByteCount,
    request_overflows: AtomicU64,
    response_overflows: AtomicU64,
}

/// Which of a request's two bodies is meant.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Request,
    Response,
}

impl BufferUsage {
    /// Counts a body that is streamed for lack of room.
    pub fn count_overflow(&self, direction: Direction) {
        self.counter(direction).fetch_add(1, Relaxed);
    }

    pub fn overflows(&self, direction: Direction) -> u64 {
        self.counter(direction).load(Relaxed)
    }

    fn counter(&self, direction: Direction) -> &AtomicU64 {
        match direction {
            Direction::Request => &self.request_overflows,
            Direction::Response => &self.response_overflows,
        }
    }
}

/// The sum of some reservations.
#[derive(Default)]
pub struct ByteCount(Arc<AtomicU64>);

impl ByteCount {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// An empty reservation, which may grow while the sum stays within `limit`.
    pub(super) fn reservation(&self, limit: u64) -> Reservation {
        Reservation { sum: self.0.clone(), limit, bytes: 0 }
    }
}

/// One body's part of a [`ByteCount`], until dropped.
pub(super) struct Reservation {
    sum: Arc<AtomicU64>,
    limit: u64,
    bytes: u64,
}

impl Reservation {
    /// Makes the reservation `bytes` large. Returns false, with nothing changed, if it would grow past the limit.
    pub fn resize(&mut self, bytes: u64) -> bool {
        if bytes <= self.bytes {
            self.shrink_to(bytes);
            return true;
        }
        let grown = |sum: u64| Some(sum + bytes - self.bytes).filter(|&sum| sum <= self.limit);
        let fits = self.sum.fetch_update(Relaxed, Relaxed, grown).is_ok();
        if fits {
            self.bytes = bytes;
        }
        fits
    }

    /// Gives back all but `bytes`, if the reservation is larger.
    pub fn shrink_to(&mut self, bytes: u64) {
        if bytes < self.bytes {
            self.sum.fetch_sub(self.bytes - bytes, Relaxed);
            self.bytes = bytes;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
