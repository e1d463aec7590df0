//! How a change to a file is noticed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// What any write or replacement of a file changes. `None` for a missing file.
pub type FileStamp = Option<(u64, u64, i64, i64)>;

/// Links are followed, since Kubernetes swaps one.
pub fn stamp_of(path: &Path) -> FileStamp {
    let file = path.metadata().ok()?;
    Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
