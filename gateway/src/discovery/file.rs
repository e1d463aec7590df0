//! A list in a file.
//!
//! Half of a YAML list is often a valid list, so a file is not used while a writer has it open, nor
//! until two reads agree. Events make a change quick; polling covers mounts that send none.

mod events;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use evenkeel_config::{Entry, parse_backend_file, read_document};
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
    activity: Arc<Activity>,
    /// The content last judged, and what was wrong with it.
    last: Option<(Content, Option<String>)>,
}

impl FileFeed {
    pub fn new(path: PathBuf) -> Self {
        Self { path, activity: Arc::default(), last: None }
    }

    async fn read(&self) -> anyhow::Result<Content> {
        let (path, activity) = (self.path.clone(), self.activity.clone());
        let read = move || {
            events::subscribe(&path, &activity);
            read_document(&path).map_err(|error| error.to_string())
        };
        Ok(spawn_blocking(read).await?)
    }

    /// `None` if there is nothing new to judge yet.
    async fn settled_change(&self) -> anyhow::Result<Option<Content>> {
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
        Ok(Some(content).filter(|_| !self.activity.is_being_written()))
    }
}

#[async_trait]
impl Feed for FileFeed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        if self.last.is_some() {
            let _ = timeout(POLL, self.activity.changed()).await;
        }
        let content = loop {
            match (self.settled_change().await?, &self.last) {
                (Some(content), _) => break content,
                (None, Some((_, None))) => return Ok(None),
                (None, Some((_, Some(error)))) => return Err(anyhow!("{error}")),
                (None, None) => {}
            }
        };
        let path = self.path.clone();
        let (parsed, content) = spawn_blocking(move || {
            let parse =
                |bytes: &Vec<u8>| parse_backend_file(&path, bytes).map_err(|e| e.to_string());
            (content.as_ref().map_err(String::clone).and_then(parse), content)
        })
        .await?;
        self.last = Some((content, parsed.as_ref().err().cloned()));
        parsed.map(Some).map_err(|error| anyhow!(error))
    }
}
