//! Files that are replaced in one step, and the drafts that a crash leaves behind.
//!
//! A writer holds a lock on its draft, which the kernel releases when the writer dies. So any process can
//! tell an abandoned draft from one that another gateway is writing.

use std::fs::{DirEntry, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use tempfile::NamedTempFile;

const PREFIX: &str = ".evenkeel-";
const SUFFIX: &str = ".tmp";
/// Earlier releases took no lock, so their drafts count as abandoned once they are this old.
pub const UNLOCKED_DRAFT_AGE: Duration = Duration::from_secs(10);

/// Blocks until the disk has `bytes` as the file `path`, which only this user can read.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    draft(directory, bytes)?.persist(path)?;
    File::open(directory)?.sync_all()
}

/// Writes `bytes` to disk under a temporary name. The file is removed when the result is dropped.
pub fn draft(directory: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let create = || {
        let file = tempfile::Builder::new().prefix(PREFIX).suffix(SUFFIX).tempfile_in(directory)?;
        // On a file system without locks, nobody can take the lock to remove the draft either.
        let _ = file.as_file().lock();
        io::Result::Ok(file)
    };
    let mut file = create()?;
    // A gateway that is starting may have removed it before the lock was taken.
    if file.as_file().metadata()?.nlink() == 0 {
        file = create()?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Removes the drafts in `directory` that nobody is writing.
///
/// Earlier releases named drafts `.tmpXXXXXX`, as other programs do too. Such a file is removed only if
/// `is_own` recognises it.
pub fn remove_abandoned_drafts(directory: &Path, is_own: impl Fn(&File) -> bool) {
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        if remove_if_abandoned(&entry, &is_own).is_some() {
            tracing::info!(file = %entry.path().display(), "removed an abandoned draft");
        }
    }
}

fn remove_if_abandoned(entry: &DirEntry, is_own: impl Fn(&File) -> bool) -> Option<()> {
    let name = entry.file_name().into_string().ok()?;
    let is_locking = name.starts_with(PREFIX) && name.ends_with(SUFFIX);
    let is_earlier = name.strip_prefix(".tmp").is_some_and(|random| random.len() == 6);
    if !is_locking && !is_earlier {
        return None;
    }
    let metadata = entry.metadata().ok().filter(|metadata| metadata.is_file())?;
    // NFS gives an exclusive lock only on a file that is open for writing.
    let file = File::options().read(true).write(true).open(entry.path()).ok()?;
    let is_abandoned = if is_locking {
        file.try_lock().is_ok()
    } else {
        metadata.modified().ok()?.elapsed().ok()? >= UNLOCKED_DRAFT_AGE && is_own(&file)
    };
    is_abandoned.then(|| std::fs::remove_file(entry.path()).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_is_removed_only_once_its_writer_is_gone() {
        let directory = tempfile::tempdir().unwrap();
        let (writer, path) = draft(directory.path(), b"half").unwrap().keep().unwrap();
        remove_abandoned_drafts(directory.path(), |_| true);
        assert!(path.exists());
        drop(writer);
        remove_abandoned_drafts(directory.path(), |_| true);
        assert!(!path.exists());
    }

    #[test]
    fn a_draft_without_a_lock_is_removed_only_once_it_is_old() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join(".tmpAb12Cd");
        let file = File::create(&path).unwrap();
        remove_abandoned_drafts(directory.path(), |_| true);
        assert!(path.exists());
        file.set_modified(std::time::SystemTime::now() - UNLOCKED_DRAFT_AGE).unwrap();
        remove_abandoned_drafts(directory.path(), |_| true);
        assert!(!path.exists());
    }
}
