//! Calls to a file system that may hang, as a network one does while its server is away.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// A call that hangs cannot be cancelled, and keeps its thread. With this many, new calls fail at once.
const MAX_CALLS: usize = 32;

/// Runs calls to one file system on blocking threads, within limits of time and number.
#[derive(Clone)]
pub struct Disk {
    calls: Arc<Semaphore>,
}

impl Default for Disk {
    fn default() -> Self {
        Self { calls: Arc::new(Semaphore::new(MAX_CALLS)) }
    }
}

impl Disk {
    /// A call that has timed out may still take effect later.
    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let hang = || io::Error::new(ErrorKind::TimedOut, "the file system does not answer");
        let permit = self.calls.clone().try_acquire_owned().map_err(|_| hang())?;
        let running = spawn_blocking(move || {
            let _permit = permit;
            call()
        });
        timeout(CALL_TIMEOUT, running).await.map_err(|_| hang())??
    }
}

/// Whether `error` says that the file system does not answer, so that further calls would only wait too.
pub fn is_hang(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::TimedOut)
}

/// Makes `folder` and those above it, for this user alone.
pub fn make_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Makes this machine see the files that others have created in `folder`, and the folder itself.
///
/// An NFS client remembers for up to a minute that a name does not exist. Opening a directory makes it ask
/// the server whether the directory has changed (close-to-open consistency, in nfs(5)).
pub fn revalidate(folder: &Path) {
    for directory in folder.parent().into_iter().chain([folder]) {
        let _ = File::open(directory);
    }
}

/// Gives `None` for a file that does not exist.
pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn calls_that_hang_take_a_bounded_number_of_threads_until_they_return() {
        let (disk, barrier) = (Disk::default(), Arc::new(Barrier::new(MAX_CALLS + 1)));
        for _ in 0..MAX_CALLS {
            let barrier = barrier.clone();
            assert!(disk.run(move || Ok(barrier.wait())).now_or_never().is_none());
        }
        let refused = disk.run(|| Ok(())).now_or_never();
        barrier.wait();
        assert!(is_hang(&anyhow::Error::new(refused.unwrap().unwrap_err()).context("cannot read")));
        drop(disk.calls.acquire().await);
        disk.run(|| Ok(())).await.unwrap();
    }
}
