//! A list in a file.
//!
//! Half of a YAML list is often a valid list, so a file is not used while a writer has it open, nor
//! until two reads agree. Events make a change quick; polling covers mounts that send none.

mod events;
mod stamps;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use evenkeel_config::{Entry, ListFormat, parse_backend_file, read_document};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use self::events::Activity;
use self::stamps::{POLL, Stamp};
use super::feed::Feed;

const SETTLE: Duration = Duration::from_millis(10);
/// A file that is replaced faster than it can settle is taken as it is after this many reads.
const MAX_READS: usize = 10;

/// An unchanged file wakes its source, to confirm that the source works, only once in this many polls.
const POLLS_A_CONFIRMATION: u32 = 5;

type Content = Result<Vec<u8>, String>;

pub(super) struct FileFeed {
    path: Arc<Path>,
    format: ListFormat,
    activity: Arc<Activity>,
    /// The content last judged, and what was wrong with it.
    last: Option<(Content, Option<String>)>,
    /// From just before the last read. `None` if it cannot show that the read still holds.
    stamp: Option<Stamp>,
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
        Self { path: path.into(), format, activity: Arc::default(), last: None, stamp: None }
    }

    async fn read(&mut self) -> anyhow::Result<Content> {
        let (path, activity) = (self.path.clone(), self.activity.clone());
        let read = move || {
            events::subscribe(&path, &activity);
            let stamp = Stamp::of(&path).filter(Stamp::is_old);
            let content = read_document(&path).map_err(|error| error.to_string());
            (stamp.filter(|_| content.is_ok()), content)
        };
        let content;
        (self.stamp, content) = on_blocking_thread(read).await?;
        Ok(content)
    }

    /// Waits for an event, a change or the next confirmation, and returns whether the file must be read again.
    async fn may_have_changed(&self) -> bool {
        // A file that is in error is reported at each poll.
        let polls = if matches!(self.last, Some((_, None))) { POLLS_A_CONFIRMATION } else { 1 };
        let poll = async {
            match self.stamp {
                Some(stamp) => !stamp.holds_for(self.path.clone(), polls).await,
                None => {
                    sleep(POLL).await;
                    true
                }
            }
        };
        tokio::select! {
            biased;
            () = self.activity.changed() => true,
            has_changed = poll => has_changed,
        }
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
        let must_read = self.last.is_none() || self.may_have_changed().await;
        let content = loop {
            let change = if must_read { self.settled_change().await? } else { None };
            match (change, &self.last) {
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
