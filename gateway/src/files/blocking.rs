//! Looking files up on a blocking thread.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use evenkeel_policy::{FileSearch, FileVersion, FoundFile};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::body::FileBody;
use super::cache::{self, Room};
use super::search::{self, Kind, Lookup};
use super::versions::{self, Stamp};
use crate::file_system::is_local;

pub fn find(search: &FileSearch<'_>) -> io::Result<Option<FoundFile<FileBody>>> {
    // The root is resolved for each search, since a deployment may point it elsewhere.
    let Some(real_root) = unless_missing(search.root.canonicalize())? else { return Ok(None) };
    search::first(&mut Blocking { real_root, follows_links: search.follows_links }, search)
}

struct Blocking {
    real_root: PathBuf,
    follows_links: bool,
}

impl Lookup for Blocking {
    /// The entry's path with all links followed.
    type Entry = PathBuf;
    type Error = io::Error;

    fn entry(&mut self, path: &Path, kind: Kind) -> io::Result<Option<PathBuf>> {
        let real = unless_missing(self.real_root.join(path).canonicalize())?;
        let may_leave = self.follows_links && search::descends(path);
        Ok(real.filter(|real| {
            (may_leave || real.starts_with(&self.real_root))
                && if kind == Kind::Directory { real.is_dir() } else { real.is_file() }
        }))
    }

    fn open(&mut self, real_path: PathBuf) -> io::Result<(FileVersion, FileBody)> {
        // A link or a pipe may have taken the file's place since it was found.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::from(rustix::fs::open(real_path, flags, Mode::empty())?);
        let metadata = file.metadata()?;
        let stamp = Stamp::of(&metadata);
        if let Some(cached) = cache::get(stamp) {
            return Ok((cached.version, FileBody::Cached(cached)));
        }
        if stamp.is_settled()
            && let Some(room) = Room::for_file(stamp.size)
        {
            let mut content = Vec::with_capacity(stamp.size as usize);
            (&file).take(stamp.size).read_to_end(&mut content)?;
            let version = versions::of_content(&content, &metadata);
            let cached = cache::insert(stamp, version, content, is_local(&file), room);
            return Ok((version, FileBody::Cached(cached)));
        }
        Ok((versions::of_file(&file, &metadata)?, FileBody::on_disk(file)))
    }

    fn is_denial(error: &io::Error) -> bool {
        error.kind() == ErrorKind::PermissionDenied
    }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    result.map(Some).or_else(|error| match error.kind() {
        NotFound | NotADirectory | InvalidFilename | InvalidInput => Ok(None),
        _ if Errno::from_io_error(&error) == Some(Errno::LOOP) => Ok(None),
        _ => Err(error),
    })
}
