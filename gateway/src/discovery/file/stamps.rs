//! Polling files by their metadata, for mounts that send no events.
//!
//! All files of one file system are polled in one sweep, since a trip to a blocking thread costs far more
//! than a look at one file. A file system that hangs holds up only its own files.

use std::collections::BTreeMap;
use std::fs::{Metadata, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::file_system::is_local;

pub(super) const POLL: Duration = Duration::from_secs(1);
/// Events report nearly every change to a local file, so more of them than this are polled less often.
const MAX_LOCAL_FILES_A_POLL: f64 = 2_500.0;

/// The files that wait for the next sweep, by device. A device has an entry while its sweep is due.
static WAITING: Mutex<BTreeMap<u64, Vec<Waiter>>> = Mutex::new(BTreeMap::new());

/// A file that is being polled, and who is told whether its stamp has held.
struct Waiter {
    path: Arc<Path>,
    stamp: Stamp,
    polls_left: u32,
    verdict: oneshot::Sender<bool>,
}

/// What any write or replacement of a file changes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    /// Seconds since 1970, of the latest change.
    changed: i64,
    is_local: bool,
}

impl Stamp {
    /// It opens the file, which makes NFS ask its server. A named pipe in the file's place does not block it.
    pub fn of(path: &Path) -> Option<Self> {
        let file =
            OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path).ok()?;
        Some(Self::new(&file.metadata().ok()?, is_local(&file)))
    }

    fn new(file: &Metadata, is_local: bool) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.len(),
            changed: file.ctime(),
            is_local,
        }
    }

    /// A second change within the clock's step would leave it the same.
    pub fn is_old(&self) -> bool {
        chrono::Utc::now().timestamp() - self.changed > 2
    }

    /// Whether `path` has this stamp now. A local file need not be opened, which saves three system calls of four.
    fn holds(self, path: &Path) -> bool {
        if self.is_local {
            path.metadata().is_ok_and(|file| Self::new(&file, true) == self)
        } else {
            Self::of(path) == Some(self)
        }
    }

    /// Returns false at the first sweep that finds `path` without this stamp, or true once `polls` sweeps have
    /// found it unchanged. A sweep starts once a [`period`].
    pub async fn holds_for(self, path: Arc<Path>, polls: u32) -> bool {
        let (sender, verdict) = oneshot::channel();
        enqueue(
            self.device,
            vec![Waiter { path, stamp: self, polls_left: polls, verdict: sender }],
        );
        verdict.await == Ok(true)
    }
}

/// Adds `waiters` to the next sweep of `device`, and starts that sweep if none is due.
fn enqueue(device: u64, mut waiters: Vec<Waiter>) {
    let mut waiting = WAITING.lock();
    let is_due = waiting.contains_key(&device);
    waiting.entry(device).or_default().append(&mut waiters);
    drop(waiting);
    if !is_due {
        tokio::spawn(sweep(device));
    }
}

/// The time between the sweeps of a file system with this many local files.
fn period(local_files: usize) -> Duration {
    POLL.mul_f64((local_files as f64 / MAX_LOCAL_FILES_A_POLL).max(1.0))
}

/// Waits for the device's period, and then looks at the files of the device's waiters.
fn sweep(device: u64) -> BoxFuture<'static, ()> {
    let take_waiters = |device| WAITING.lock().remove(&device).unwrap_or_default();
    // If the runtime ends first, the device's entry must not outlive its sweep.
    let guard = scopeguard::guard(device, move |device| drop(take_waiters(device)));
    Box::pin(async move {
        sleep(POLL).await;
        let local_files = WAITING
            .lock()
            .get(&device)
            .map_or(0, |waiters| waiters.iter().filter(|waiter| waiter.stamp.is_local).count());
        sleep(period(local_files) - POLL).await;
        let waiters = take_waiters(ScopeGuard::into_inner(guard));
        let look = move || {
            let wanted = waiters.into_iter().filter(|waiter| !waiter.verdict.is_closed());
            wanted.map(|waiter| (waiter.stamp.holds(&waiter.path), waiter)).collect::<Vec<_>>()
        };
        // The waiters are woken from here, where that takes no system call.
        let mut unfinished = Vec::new();
        for (holds, waiter) in spawn_blocking(look).await.unwrap_or_default() {
            if holds && waiter.polls_left > 1 {
                unfinished.push(Waiter { polls_left: waiter.polls_left - 1, ..waiter });
            } else {
                let _ = waiter.verdict.send(holds);
            }
        }
        if !unfinished.is_empty() {
            enqueue(device, unfinished);
        }
    })
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[test]
    fn only_thousands_of_files_are_polled_less_often() {
        assert_eq!([0, 2_500, 10_000].map(period), [POLL, POLL, 4 * POLL]);
    }

    #[tokio::test]
    async fn each_sweep_tells_every_file_whether_it_has_changed() {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["kept", "written", "replaced", "removed", "new"]
            .map(|name| Arc::<Path>::from(directory.path().join(name)));
        paths.iter().for_each(|path| std::fs::write(path, "a").unwrap());
        let stamps: Vec<_> = paths[..4].iter().map(|path| Stamp::of(path).unwrap()).collect();
        let poll = || {
            let files = stamps.iter().zip(&paths);
            join_all(files.map(|(stamp, path)| stamp.holds_for(path.clone(), 2)))
        };
        assert_eq!(poll().await, [true; 4]);

        let [_, written, replaced, removed, new] = &paths;
        std::fs::write(written, "b").unwrap();
        std::fs::rename(new, replaced).unwrap();
        std::fs::remove_file(removed).unwrap();
        assert_eq!(poll().await, [true, false, false, false]);
    }
}
