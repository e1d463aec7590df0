//! Polling files by their metadata, for mounts that send no events.
//!
//! All files of one file system are polled in one sweep, since a trip to a blocking thread costs far more
//! than a look at one file. A file system that hangs holds up only its own files.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use scopeguard::ScopeGuard;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

pub(super) const POLL: Duration = Duration::from_secs(1);

/// The files that wait for the next sweep, by device. A device has an entry while its sweep is due.
static WAITING: Mutex<BTreeMap<u64, Vec<Waiter>>> = Mutex::new(BTreeMap::new());

/// A file to look at, and who is told its stamp.
type Waiter = (Arc<Path>, oneshot::Sender<Option<Stamp>>);

/// What any write or replacement of a file changes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    /// Seconds since 1970, of the latest change.
    changed: i64,
}

impl Stamp {
    /// It opens the file, which makes NFS ask its server. A named pipe in the file's place does not block it.
    pub fn of(path: &Path) -> Option<Self> {
        let file = OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path);
        let file = file.ok()?.metadata().ok()?;
        Some(Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.len(),
            changed: file.ctime(),
        })
    }

    /// A second change within the clock's step would leave it the same.
    pub fn is_old(&self) -> bool {
        chrono::Utc::now().timestamp() - self.changed > 2
    }

    /// Waits for the next sweep, which starts within [`POLL`], and returns whether `path` still has this stamp.
    pub async fn holds_at_next_poll(self, path: Arc<Path>) -> bool {
        let (sender, stamp) = oneshot::channel();
        let is_first = {
            let mut waiting = WAITING.lock();
            let files = waiting.entry(self.device).or_default();
            files.push((path, sender));
            files.len() == 1
        };
        if is_first {
            tokio::spawn(sweep(self.device));
        }
        stamp.await == Ok(Some(self))
    }
}

/// Waits for [`POLL`], and then tells the device's waiters their files' stamps.
fn sweep(device: u64) -> impl Future<Output = ()> {
    let take_waiters = |device| WAITING.lock().remove(&device).unwrap_or_default();
    // If the runtime ends first, the device's entry must not outlive its sweep.
    let device = scopeguard::guard(device, move |device| drop(take_waiters(device)));
    async move {
        sleep(POLL).await;
        let (paths, senders): (Vec<_>, Vec<_>) =
            take_waiters(ScopeGuard::into_inner(device)).into_iter().unzip();
        let look = move || paths.iter().map(|path| Stamp::of(path)).collect::<Vec<_>>();
        // The waiters are woken from here, where that takes no system call.
        let stamps = spawn_blocking(look).await.unwrap_or_default();
        for (sender, stamp) in senders.into_iter().zip(stamps) {
            let _ = sender.send(stamp);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn each_sweep_tells_every_file_whether_it_has_changed() {
        let directory = tempfile::tempdir().unwrap();
        let paths = ["kept", "written", "replaced", "removed", "new"]
            .map(|name| Arc::<Path>::from(directory.path().join(name)));
        paths.iter().for_each(|path| std::fs::write(path, "a").unwrap());
        let stamps: Vec<_> = paths[..4].iter().map(|path| Stamp::of(path).unwrap()).collect();
        let poll = || {
            let files = stamps.iter().zip(&paths);
            join_all(files.map(|(stamp, path)| stamp.holds_at_next_poll(path.clone())))
        };
        assert_eq!(poll().await, [true; 4]);

        let [_, written, replaced, removed, new] = &paths;
        std::fs::write(written, "b").unwrap();
        std::fs::rename(new, replaced).unwrap();
        std::fs::remove_file(removed).unwrap();
        assert_eq!(poll().await, [true, false, false, false]);
    }
}
