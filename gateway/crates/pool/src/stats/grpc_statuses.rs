//! How a pool's gRPC calls have ended.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::stats::per_thread::PerThread;

/// gRPC's status codes are 0 to 16.
const CODES: usize = 17;

/// A count for each gRPC status code. The counts are allocated at the first call, since most pools get none.
#[derive(Default)]
pub struct GrpcStatuses(OnceLock<Box<PerThread<[AtomicU64; CODES]>>>);

impl GrpcStatuses {
    pub fn record(&self, code: u8) {
        if let Some(count) = self.0.get_or_init(Box::default).local().get(usize::from(code)) {
            count.fetch_add(1, Relaxed);
        }
    }

    pub fn total(&self, code: u8) -> u64 {
        let threads = self.0.get().into_iter().flat_map(|counts| counts.iter());
        threads.filter_map(|own| own.get(usize::from(code))).map(|count| count.load(Relaxed)).sum()
    }
}
