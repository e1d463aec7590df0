//! The file of one buffered body. Every call on it, even the close, is made on a thread that may block.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;

use bytes::Bytes;
use rustix::fs::{FallocateFlags, fallocate};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::usage::Reservation;
use crate::descriptors::Descriptor;

/// These threads are the buffers' own, so that a hung disk cannot take those that serve files or hash passwords.
const MAX_THREADS: usize = 4;
/// The space of bytes that have been read is given back in steps of this size, which is a multiple of any block's.
const FREEING_STEP: u64 = 1 << 20;

static THREADS: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(MAX_THREADS).thread_name("buffers").build().ok()
});

/// Runs `work` on one of the buffers' threads.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    match &*THREADS {
        Some(threads) => threads.spawn_blocking(work),
        None => tokio::task::spawn_blocking(work),
    }
}

/// A file that only this process can read. It has no name, so not even a crash leaves it behind. It is created by
/// its first write.
pub struct SpoolFile {
    directory: PathBuf,
    /// `None` only while this is being dropped.
    resources: Option<Resources>,
    /// How many bytes have been written.
    length: u64,
    /// How many bytes at the start take no space any more.
    freed: u64,
}

struct Resources {
    file: Option<File>,
    space: Reservation,
    descriptor: Option<Descriptor>,
}

impl SpoolFile {
    pub fn new(directory: PathBuf, space: Reservation) -> Self {
        let resources = Some(Resources { file: None, space, descriptor: None });
        Self { directory, resources, length: 0, freed: 0 }
    }

    /// Reserves what a write of this many bytes needs, and returns whether there is room. This does not block.
    pub fn reserve(&mut self, bytes: usize) -> bool {
        let Some(Resources { space, descriptor, .. }) = &mut self.resources else { return false };
        if !space.resize(self.length - self.freed + bytes as u64) {
            return false;
        }
        *descriptor = descriptor.take().or_else(Descriptor::for_buffer);
        if descriptor.is_none() {
            space.shrink_to(0);
        }
        descriptor.is_some()
    }

    /// Appends bytes that have been [reserved](Self::reserve). After an error, the earlier bytes can still be read.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Resources { file, space, .. } =
            self.resources.as_mut().ok_or(io::ErrorKind::NotFound)?;
        let mut write = || {
            let file = match file {
                Some(file) => file,
                None => {
                    let created = tempfile::tempfile_in(&self.directory)?;
                    created.set_permissions(Permissions::from_mode(0o600))?;
                    file.insert(created)
                }
            };
            file.write_all_at(bytes, self.length)
        };
        match write() {
            Ok(()) => self.length += bytes.len() as u64,
            Err(error) => {
                space.shrink_to(self.length - self.freed);
                let directory = self.directory.display();
                return Err(io::Error::new(error.kind(), format!("{directory}: {error}")));
            }
        }
        Ok(())
    }

    pub fn read(&self, position: u64, count: usize) -> io::Result<Bytes> {
        let file = self.resources.as_ref().and_then(|own| own.file.as_ref());
        let mut bytes = vec![0; count];
        file.ok_or(io::ErrorKind::NotFound)?.read_exact_at(&mut bytes, position)?;
        Ok(bytes.into())
    }

    /// Gives back the space before `position`, if the file system can do that. Otherwise it stays reserved.
    pub fn free_before(&mut self, position: u64) {
        let end = position - position % FREEING_STEP;
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if let Some(Resources { file: Some(file), space, .. }) = &mut self.resources
            && end > self.freed
            && fallocate(&*file, flags, self.freed, end - self.freed).is_ok()
        {
            self.freed = end;
            space.shrink_to(self.length - end);
        }
    }
}

impl Drop for SpoolFile {
    /// Closing the file frees its blocks, which can take long.
    fn drop(&mut self) {
        if let Some(resources) = self.resources.take_if(|own| own.file.is_some()) {
            spawn(move || drop(resources));
        }
    }
}
