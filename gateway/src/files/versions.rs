//! The validators of the files that routes serve.
//!
//! Size and time do not tell two releases apart where builds are reproducible, as with Nix and container
//! layers. So a file's tag is a digest of its content, which is the same on every gateway too.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use evenkeel_policy::{FileDate, FileVersion};
use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::fs::{Statx, makedev};
use siphasher::sip::SipHasher13;

/// A larger file would delay its first request, so its tag comes from its [`Stamp`].
const MAX_DIGESTED_BYTES: u64 = 8 << 20;
const PIECE_BYTES: usize = 64 << 10;
/// This many digests take about 6 MiB.
const MAX_REMEMBERED: usize = 100_000;
/// File systems keep coarse times, so two that are this close may belong to one write or to two.
const TIME_RESOLUTION_SECONDS: u64 = 2;
/// 2 January 1980. Reproducible builds use the start of 1970, or of 1980 for the sake of ZIP files.
const LATEST_PLACEHOLDER_TIME: i64 = 315_619_200;

static DIGESTS: LazyLock<Mutex<HashMap<Stamp, u64>>> = LazyLock::new(Mutex::default);

/// What the kernel changes whenever a file is written or replaced. No program can set it back.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    /// The time of the last change, in seconds and nanoseconds.
    pub changed: (i64, u32),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec() as u32),
        }
    }

    pub fn of_statx(status: &Statx) -> Self {
        Self {
            device: makedev(status.stx_dev_major, status.stx_dev_minor),
            inode: status.stx_ino,
            size: status.stx_size,
            changed: (status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec),
        }
    }

    /// Whether what is read of the file from now on may be remembered under this stamp. A file that has only
    /// just been written could be written again under the same one.
    pub fn is_settled(self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (seconds, nanoseconds) = self.changed;
        let changed = seconds as f64 + f64::from(nanoseconds) / 1e9;
        (now.as_secs_f64() - changed).abs() > TIME_RESOLUTION_SECONDS as f64
    }
}

/// The version of a file that has just been opened. This may read the whole file, so call it on a blocking thread.
pub fn of_file(file: &File, metadata: &Metadata) -> io::Result<FileVersion> {
    let stamp = Stamp::of(metadata);
    if stamp.size > MAX_DIGESTED_BYTES {
        let mut hasher = DefaultHasher::new();
        stamp.hash(&mut hasher);
        return Ok(with_digest(hasher.finish(), metadata));
    }
    if let Some(&known) = DIGESTS.lock().get(&stamp) {
        return Ok(with_digest(known, metadata));
    }
    let is_settled = stamp.is_settled();
    let digest = read_digest(BufReader::with_capacity(PIECE_BYTES, file.take(stamp.size)))?;
    if is_settled {
        let mut digests = DIGESTS.lock();
        if digests.len() == MAX_REMEMBERED {
            digests.clear();
        }
        digests.insert(stamp, digest);
    }
    Ok(with_digest(digest, metadata))
}

/// Reads piece by piece, since many requests may digest a new file at once.
fn read_digest(mut content: impl BufRead) -> io::Result<u64> {
    let mut hasher = SipHasher13::new();
    loop {
        let piece = content.fill_buf()?;
        if piece.is_empty() {
            return Ok(hasher.finish());
        }
        hasher.write(piece);
        let count = piece.len();
        content.consume(count);
    }
}

/// The version of a file that has been read.
pub fn of_content(content: &[u8], metadata: &Metadata) -> FileVersion {
    with_digest(SipHasher13::new().hash(content), metadata)
}

fn with_digest(digest: u64, metadata: &Metadata) -> FileVersion {
    FileVersion {
        digest,
        size: metadata.len(),
        modified: metadata.mtime(),
        date: date_of(metadata),
    }
}

fn date_of(metadata: &Metadata) -> FileDate {
    match metadata.mtime() {
        ..=LATEST_PLACEHOLDER_TIME => FileDate::Placeholder,
        time if time.abs_diff(metadata.ctime()) > TIME_RESOLUTION_SECONDS => FileDate::Copied,
        _ => FileDate::Genuine,
    }
}
