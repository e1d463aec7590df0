//! Reading a file that is being sent.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use evenkeel_policy::Coding;
use rustix::io::{Errno, ReadWriteFlags, preadv2};
use tokio::task::spawn_blocking;

use super::cache::CachedFile;

/// The content of a file that is being sent.
pub enum FileBody {
    Cached(Arc<CachedFile>),
    OnDisk {
        file: Arc<File>,
        /// This is false once the file system, or a seccomp filter, has refused `RWF_NOWAIT`.
        may_read_at_once: bool,
    },
}

impl FileBody {
    pub(super) fn on_disk(file: File) -> Self {
        Self::OnDisk { file: Arc::new(file), may_read_at_once: true }
    }

    /// The whole file in this coding, if the cache can keep that.
    pub fn compressed(&self, coding: Coding) -> Option<Bytes> {
        match self {
            Self::Cached(file) => file.compressed(coding),
            Self::OnDisk { .. } => None,
        }
    }

    /// Reads up to `max_bytes` at `offset`. The result is empty only at the end of the file.
    pub async fn read(&mut self, offset: u64, max_bytes: usize) -> io::Result<Bytes> {
        let (file, may_read_at_once) = match self {
            Self::OnDisk { file, may_read_at_once } => (file, may_read_at_once),
            Self::Cached(file) => {
                let size = file.content.len();
                let start = size.min(offset as usize);
                return Ok(file.content.slice(start..size.min(start + max_bytes)));
            }
        };
        let mut piece = vec![0; max_bytes];
        if *may_read_at_once {
            match preadv2(
                &**file,
                &mut [IoSliceMut::new(&mut piece)],
                offset,
                ReadWriteFlags::NOWAIT,
            ) {
                // Linux 5.9 and 5.10 may give 0 where they mean that the read would wait.
                Ok(0) | Err(Errno::AGAIN | Errno::INTR) => {}
                Ok(count) => return Ok(Bytes::from(piece).slice(..count)),
                Err(_) => *may_read_at_once = false,
            }
        }
        let file = file.clone();
        let read = move || {
            let count = file.read_at(&mut piece, offset)?;
            Ok(Bytes::from(piece).slice(..count))
        };
        spawn_blocking(read).await?
    }
}
