//! The validators of the files that routes serve.
//!
//! Size and time do not tell two releases apart where builds are reproducible, as with Nix and container
//! layers. So a file's tag is a digest of its content, which is the same on every gateway too.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use evenkeel_policy::{FileDate, FileVersion};
use foldhash::HashMap;
use parking_lot::Mutex;
use siphasher::sip::SipHasher13;

/// A larger file would delay its first request, so its tag comes from its [`Stamp`].
const MAX_DIGESTED_BYTES: u64 = 8 << 20;
/// This many digests take about 6 MiB.
const MAX_REMEMBERED: usize = 100_000;
/// File systems keep coarse times, so two that are this close may belong to one write or to two.
const TIME_RESOLUTION: Duration = Duration::from_secs(2);
/// 2 January 1980. Reproducible builds use the start of 1970, or of 1980 for the sake of ZIP files.
const LATEST_PLACEHOLDER_TIME: i64 = 315_619_200;

static DIGESTS: LazyLock<Mutex<HashMap<Stamp, u64>>> = LazyLock::new(Mutex::default);

/// What the kernel changes whenever a file is written or replaced. No program can set it back.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    changed: Duration,
}

/// The version of the file at `path`. This may read the whole file, so call it on a blocking thread.
pub fn version_of(path: &Path) -> io::Result<FileVersion> {
    let metadata = path.metadata()?;
    let changed = Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
    let stamp =
        Stamp { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), changed };
    let tag = if metadata.is_file() && stamp.size <= MAX_DIGESTED_BYTES {
        digest(path, stamp)?
    } else {
        let mut hasher = DefaultHasher::new();
        stamp.hash(&mut hasher);
        hasher.finish()
    };
    Ok(FileVersion { etag: format!("\"{tag:016x}-{:x}\"", stamp.size), date: date_of(&metadata) })
}

fn digest(path: &Path, stamp: Stamp) -> io::Result<u64> {
    if let Some(&known) = DIGESTS.lock().get(&stamp) {
        return Ok(known);
    }
    let mut content = Vec::with_capacity(stamp.size as usize);
    File::open(path)?.take(MAX_DIGESTED_BYTES).read_to_end(&mut content)?;
    let digest = SipHasher13::new().hash(&content);
    // A file that has only just been written could be written again under the same stamp.
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    if now.abs_diff(stamp.changed) > TIME_RESOLUTION {
        let mut digests = DIGESTS.lock();
        if digests.len() == MAX_REMEMBERED {
            digests.clear();
        }
        digests.insert(stamp, digest);
    }
    Ok(digest)
}

fn date_of(metadata: &Metadata) -> FileDate {
    match metadata.mtime() {
        ..=LATEST_PLACEHOLDER_TIME => FileDate::Placeholder,
        time if time.abs_diff(metadata.ctime()) > TIME_RESOLUTION.as_secs() => FileDate::Copied,
        _ => FileDate::Genuine,
    }
}
