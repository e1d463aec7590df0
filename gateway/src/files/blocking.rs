//! Looking files up on a blocking thread.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use evenkeel_policy::{FileSearch, FileVersion, FoundFile};
use rustix::fs::{Mode, OFlags, fstatfs};
use rustix::io::Errno;

use super::body::FileBody;
use super::cache::{self, Room};
use super::search::{self, Kind, Lookup};
use super::versions::{self, Stamp};

/// The magic numbers of the file systems whose files change only through this kernel.
const LOCAL_FILE_SYSTEMS: [u32; 10] = [
    0x0000_ef53, // ext2, ext3 and ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0xf2f5_2010, // F2FS
    0xca45_1a4e, // bcachefs
    0x0102_1994, // tmpfs
    0x794c_7630, // overlayfs
    0x7371_7368, // SquashFS
    0xe0f5_e1e2, // EROFS
];

pub fn find(search: &FileSearch<'_>) -> io::Result<Option<FoundFile<FileBody>>> {
    // The root is resolved for each search, since a deployment may point it elsewhere.
    let Some(real_root) = unless_missing(search.root.canonicalize())? else { return Ok(None) };
    search::first(&mut Blocking { real_root }, search)
}

struct Blocking {
    real_root: PathBuf,
}

impl Lookup for Blocking {
    /// The entry's path with all links followed.
    type Entry = PathBuf;
    type Error = io::Error;

    fn entry(&mut self, path: &Path, kind: Kind) -> io::Result<Option<PathBuf>> {
        let real = unless_missing(self.real_root.join(path).canonicalize())?;
        Ok(real.filter(|real| {
            real.starts_with(&self.real_root)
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

fn is_local(file: &File) -> bool {
    fstatfs(file).is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32)))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    result.map(Some).or_else(|error| match error.kind() {
        NotFound | NotADirectory | InvalidFilename | InvalidInput => Ok(None),
        _ if Errno::from_io_error(&error) == Some(Errno::LOOP) => Ok(None),
        _ => Err(error),
    })
}
