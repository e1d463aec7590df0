//! A list in a file.
//!
//! Half of a YAML list is often a valid list, so a file is not used while a writer has it open, nor
//! until two reads agree. Events make a change quick; polling covers mounts that send none.

mod events;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use evenkeel_config::{Entry, ListFormat, parse_backend_file, read_document};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use self::events::Activity;
use super::feed::Feed;

const POLL: Duration = Duration::from_secs(1);
const SETTLE: Duration = Duration::from_millis(10);
/// A file that is replaced faster than it can settle is taken as it is after this many reads.
const MAX_READS: usize = 10;

type Content = Result<Vec<u8>, String>;

pub(super) struct FileFeed {
    path: PathBuf,
    format: ListFormat,
    activity: Arc<Activity>,
    /// The content last judged, and what was wrong with it.
    last: Option<(Content, Option<String>)>,
    /// From just before the last read.
    stamp: Option<Stamp>,
}

/// What any write or replacement of a file changes.
#[derive(PartialEq)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    /// Seconds since 1970, of the latest change.
    changed: i64,
}

impl Stamp {
    /// It opens the file, which makes NFS ask its server.
    fn of(path: &Path) -> Option<Self> {
        let file = std::fs::File::open(path).ok()?.metadata().ok()?;
        Some(Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.len(),
            changed: file.ctime(),
        })
    }

    /// A second change within the clock's step would leave it the same.
    fn is_old(&self) -> bool {
        chrono::Utc::now().timestamp() - self.changed > 2
    }
}

/// A few at a time, or a thousand files would start hundreds of threads.
async fn on_blocking_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<T> {
    static PERMITS: Semaphore = Semaphore::const_new(4);
    let _permit = PERMITS.acquire().await;
    Ok(spawn_blocking(work).await?)
}

impl FileFeed {
    pub fn new(path: PathBuf, format: ListFormat) -> Self {
        Self { path, format, activity: Arc::default(), last: None, stamp: None }
    }

    async fn read(&mut self) -> anyhow::Result<Content> {
        let (path, activity) = (self.path.clone(), self.activity.clone());
        let read = move || {
            events::subscribe(&path, &activity);
            let stamp = Stamp::of(&path).filter(Stamp::is_old);
            (stamp, read_document(&path).map_err(|error| error.to_string()))
        };
        let content;
        (self.stamp, content) = on_blocking_thread(read).await?;
        Ok(content)
    }

    /// Whether the file's metadata shows that the last read still holds.
    async fn is_unchanged(&self) -> anyhow::Result<bool> {
        let path = self.path.clone();
        Ok(self.stamp.is_some()
            && self.stamp == on_blocking_thread(move || Stamp::of(&path)).await?)
    }

    /// `None` if there is nothing new to judge yet.
    async fn settled_change(&mut self) -> anyhow::Result<Option<Content>> {
        let mut content = self.read().await?;
        for _ in 1..MAX_READS {
            if self.last.as_ref().is_some_and(|(last, _)| *last == content) {
                return Ok(None);
            }
            sleep(SETTLE).await;
            let is_quiet = !self.activity.is_being_written();
            if std::mem::replace(&mut content, self.read().await?) == content && is_quiet {
                break;
            }
        }
        if self.activity.is_being_written() {
            // What was read is not used, so it must be read again.
            self.stamp = None;
            return Ok(None);
        }
        Ok(Some(content))
    }
}

#[async_trait]
impl Feed for FileFeed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        if let Some((_, error)) = &self.last
            && timeout(POLL, self.activity.changed()).await.is_err()
            && error.is_none()
            && self.is_unchanged().await?
        {
            return Ok(None);
        }
        let content = loop {
            match (self.settled_change().await?, &self.last) {
                (Some(content), _) => break content,
                (None, Some((_, None))) => return Ok(None),
                (None, Some((_, Some(error)))) => return Err(anyhow!("{error}")),
                (None, None) => {}
            }
        };
        let (path, format) = (self.path.clone(), self.format);
        let (parsed, content) = on_blocking_thread(move || {
            let parse = |bytes: &Vec<u8>| {
                parse_backend_file(&path, bytes, format).map_err(|e| e.to_string())
            };
            (content.as_ref().map_err(String::clone).and_then(parse), content)
        })
        .await?;
        self.last = Some((content, parsed.as_ref().err().cloned()));
        parsed.map(Some).map_err(|error| anyhow!(error))
    }
}
