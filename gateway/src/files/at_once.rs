//! Looking files up on a request thread.
//!
//! `RESOLVE_CACHED` makes the kernel refuse a path that it would have to wait for, and `O_PATH` keeps it from
//! opening what it finds, which on a network file system or a pipe could wait too. So only a file that is in
//! [`cache`] is served from here, for three system calls. A kernel before 5.12, or a seccomp filter that refuses
//! `openat2`, sends every request to a blocking thread.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use evenkeel_policy::{FileSearch, FileVersion, FoundFile};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx};
use rustix::io::Errno;
use tokio::time::Instant;

use super::body::FileBody;
use super::cache;
use super::recent_lookups::{self, Found};
use super::search::{self, Kind, Lookup};
use super::versions::Stamp;

/// Only a blocking thread can give the answer. That goes for every error too.
pub struct MustWait;

pub fn find(search: &FileSearch<'_>) -> Result<Option<FoundFile<FileBody>>, MustWait> {
    let FileSearch { root, follows_links, asked_at, .. } = *search;
    search::first(&mut AtOnce { root, follows_links, asked_at }, search)
}

struct AtOnce<'a> {
    root: &'a Path,
    follows_links: bool,
    asked_at: Instant,
}

impl AtOnce<'_> {
    fn look_up(&self, path: &Path) -> Result<Found, MustWait> {
        let located = match self.locate(path) {
            Ok(located) => located,
            Err(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
            Err(_) => return Err(MustWait),
        };
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::SIZE | StatxFlags::CTIME;
        let status = statx(located, c"", flags, wanted).map_err(|_| MustWait)?;
        let kind = match FileType::from_raw_mode(status.stx_mode.into()) {
            FileType::RegularFile => Kind::RegularFile,
            FileType::Directory => Kind::Directory,
            _ => return Ok(None),
        };
        Ok(Some((kind, Stamp::of_statx(&status))))
    }

    fn locate(&self, path: &Path) -> Result<OwnedFd, Errno> {
        if search::descends(path) {
            if self.follows_links {
                return locate_in(CWD, &self.root.join(path), ResolveFlags::NO_MAGICLINKS);
            }
            // Without links, such a path cannot leave the root, and one call resolves both.
            match locate_in(CWD, &self.root.join(path), ResolveFlags::NO_SYMLINKS) {
                Err(Errno::LOOP) => {}
                located => return located,
            }
        }
        // The root is opened for each lookup, since a deployment may point it elsewhere.
        let root = locate_in(CWD, self.root, ResolveFlags::empty())?;
        locate_in(root, path, ResolveFlags::BENEATH)
    }
}

fn locate_in(directory: impl AsFd, path: &Path, rules: ResolveFlags) -> Result<OwnedFd, Errno> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    openat2(directory, path, flags, Mode::empty(), rules | ResolveFlags::CACHED)
}

impl Lookup for AtOnce<'_> {
    type Entry = Stamp;
    type Error = MustWait;

    fn entry(&mut self, path: &Path, kind: Kind) -> Result<Option<Stamp>, MustWait> {
        let found =
            recent_lookups::since(self.asked_at, self.root, path, self.follows_links, || {
                self.look_up(path)
            })?;
        Ok(found.filter(|(found, _)| *found == kind).map(|(_, stamp)| stamp))
    }

    fn open(&mut self, stamp: Stamp) -> Result<(FileVersion, FileBody), MustWait> {
        let file = cache::get(stamp).filter(|file| file.is_local).ok_or(MustWait)?;
        Ok((file.version, FileBody::Cached(file)))
    }

    fn is_denial(_: &MustWait) -> bool {
        false
    }
}
