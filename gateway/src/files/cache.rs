//! Small files and their compressed forms, in memory.
//!
//! A file is found here by the stamp that it has at the time of the request, so an old version is never served.
//! Old versions are simply the first to be evicted.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use evenkeel_policy::{Coding, FileVersion, compress_whole};
use lru::LruCache;
use parking_lot::Mutex;

use super::versions::Stamp;

/// A request thread compresses a cached file in one call, which for this size takes a few milliseconds.
const MAX_FILE_BYTES: u64 = 256 << 10;
/// The limit covers evicted files too, for as long as slow clients are still being sent them.
const MAX_BYTES: usize = 32 << 20;
/// What an entry takes besides the file's bytes, rounded up.
const ENTRY_BYTES: usize = 512;
/// Evicting a file that is being sent frees nothing yet, so a search for room must end.
const MAX_EVICTIONS: usize = 512;

static FILES: LazyLock<Mutex<LruCache<Stamp, Arc<CachedFile>>>> =
    LazyLock::new(|| Mutex::new(LruCache::unbounded()));
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// One version of a file.
pub struct CachedFile {
    pub version: FileVersion,
    pub content: Bytes,
    /// Whether the kernel knows the file's stamp without asking a server.
    pub is_local: bool,
    compressed: [OnceLock<(Bytes, Room)>; Coding::ALL.len()],
    _room: Room,
}

/// Some bytes of the cache's limit, until dropped.
pub struct Room(usize);

pub fn get(stamp: Stamp) -> Option<Arc<CachedFile>> {
    FILES.lock().get(&stamp).cloned()
}

pub fn insert(
    stamp: Stamp,
    version: FileVersion,
    content: Vec<u8>,
    is_local: bool,
    room: Room,
) -> Arc<CachedFile> {
    let file = Arc::new(CachedFile {
        version,
        content: content.into(),
        is_local,
        compressed: Default::default(),
        _room: room,
    });
    FILES.lock().put(stamp, file.clone());
    file
}

impl CachedFile {
    /// The file in this coding, which is made on first use. `None` if there is no room to keep it.
    pub fn compressed(&self, coding: Coding) -> Option<Bytes> {
        let slot = &self.compressed[coding as usize];
        if slot.get().is_none() {
            let form = compress_whole(coding, &self.content).into_boxed_slice();
            let room = Room::take(form.len())?;
            // Another thread may have been quicker, with the same result.
            let _ = slot.set((form.into(), room));
        }
        slot.get().map(|(form, _)| form.clone())
    }
}

impl Room {
    /// `None` if a file of this size is not to be cached.
    pub fn for_file(size: u64) -> Option<Self> {
        if size > MAX_FILE_BYTES { None } else { Self::take(size as usize + ENTRY_BYTES) }
    }

    /// Evicts the files that were used longest ago, until there is room.
    fn take(bytes: usize) -> Option<Self> {
        let with_these = |used| Some(used + bytes).filter(|&total| total <= MAX_BYTES);
        for _ in 0..=MAX_EVICTIONS {
            if USED_BYTES.fetch_update(Relaxed, Relaxed, with_these).is_ok() {
                return Some(Self(bytes));
            }
            let evicted = FILES.lock().pop_lru()?;
            // The memory is freed outside the lock.
            drop(evicted);
        }
        None
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        USED_BYTES.fetch_sub(self.0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_policy::FileDate;

    use super::*;

    #[test]
    fn the_limit_covers_files_that_are_still_being_sent() {
        let size = MAX_FILE_BYTES;
        let version = FileVersion { digest: 0, size, modified: 0, date: FileDate::Genuine };
        let stamp = |inode| Stamp { device: 0, inode, size, changed: (0, 0) };
        let add = |inode| {
            let room = Room::for_file(size)?;
            Some(insert(stamp(inode), version, Vec::new(), true, room))
        };
        for inode in 0..1_000 {
            assert!(add(inode).is_some() && get(stamp(0)).is_some());
        }
        assert!(get(stamp(1)).is_none() && get(stamp(990)).is_some());

        let being_sent: Vec<_> = (1_000..2_000).map_while(add).collect();
        assert_eq!(being_sent.len(), 127);
        drop(being_sent);
        assert!(add(0).is_some() && Room::for_file(size + 1).is_none());
    }
}
