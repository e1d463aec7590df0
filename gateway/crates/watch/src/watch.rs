//! A list, and the watches that keep it current.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use crate::failure::{TIMEOUT, answered, backoff, root_cause};

/// The server is asked to end each watch after this long, which shows that it is still there.
const WATCH_SECONDS: u32 = 20;
/// A watch that ends sooner has failed.
const MIN_WATCH: Duration = Duration::from_secs(1);
/// After a failure, how long a watch must last before the new list is given out.
const TRIAL_WATCH: Duration = Duration::from_millis(500);
const PAGE_SIZE: u32 = 500;

/// A change to the objects of one kind.
#[derive(Debug)]
pub enum Change<K> {
    /// All the objects that there are. The list replaces everything that was known.
    Listed(Vec<K>),
    /// An object that is new, or has changed.
    Applied(K),
    /// An object that is gone, or no longer matches the selectors.
    Deleted(K),
}

/// The changes to the objects of one kind, beginning with a list of them all.
pub struct Watch<K> {
    api: Api<K>,
    labels: Option<String>,
    fields: Option<String>,
    /// How far the caller has been told. It is `None` when the next call must list.
    position: Option<Position<K>>,
    failures_in_a_row: u32,
}

struct Position<K> {
    version: String,
    open_watch: Option<OpenWatch<K>>,
}

struct OpenWatch<K> {
    events: BoxStream<'static, kube::Result<WatchEvent<K>>>,
    began: Instant,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watch<K> {
    /// Follows all the objects of `api`. Nothing is sent before the first call of [`next`](Self::next).
    pub fn new(api: Api<K>) -> Self {
        Self { api, labels: None, fields: None, position: None, failures_in_a_row: 0 }
    }

    /// Follows only the objects that match a label selector.
    pub fn labels(self, selector: &str) -> Self {
        Self { labels: Some(selector.to_owned()), ..self }
    }

    /// Follows only the objects that match a field selector.
    pub fn fields(self, selector: &str) -> Self {
        Self { fields: Some(selector.to_owned()), ..self }
    }

    /// Lists again through another client, such as one with new credentials. The back-off carries on.
    pub fn reconnect(&mut self, api: Api<K>) {
        self.api = api;
        self.position = None;
    }

    /// Returns once the server has been heard from, with all that has arrived, which may be nothing.
    ///
    /// After an error, the next call backs off and lists again. A call that is cancelled loses no change,
    /// but the next one then lists again too, so do not race it in a `select!`.
    pub async fn next(&mut self) -> anyhow::Result<Vec<Change<K>>> {
        let changes = self.advance().await;
        self.failures_in_a_row =
            if changes.is_ok() { 0 } else { self.failures_in_a_row.saturating_add(1) };
        changes
    }

    async fn advance(&mut self) -> anyhow::Result<Vec<Change<K>>> {
        let mut changes = Vec::new();
        let position = match self.position.take() {
            Some(position) => self.follow(position, None, &mut changes).await?,
            None if self.failures_in_a_row == 0 => self.list(&mut changes).await?,
            None => {
                sleep(backoff(self.failures_in_a_row)).await;
                // A list that works proves nothing about the watch, which needs a permission of its own.
                let position = self.list(&mut changes).await?;
                self.follow(position, Some(TRIAL_WATCH), &mut changes).await?
            }
        };
        self.position = Some(position);
        Ok(changes)
    }

    /// Replaces `changes` with a whole list.
    async fn list(&mut self, changes: &mut Vec<Change<K>>) -> anyhow::Result<Position<K>> {
        let mut query = ListParams::default().limit(PAGE_SIZE);
        query.label_selector = self.labels.clone();
        query.field_selector = self.fields.clone();
        let mut objects = Vec::new();
        loop {
            let page = answered(self.api.list(&query)).await?;
            objects.extend(page.items);
            query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if query.continue_token.is_none() {
                *changes = vec![Change::Listed(objects)];
                let version = page.metadata.resource_version.unwrap_or_default();
                return Ok(Position { version, open_watch: None });
            }
        }
    }

    /// Adds to `changes`, and returns once the server has been heard from, or after `time_limit`.
    async fn follow(
        &mut self,
        Position { mut version, open_watch }: Position<K>,
        time_limit: Option<Duration>,
        changes: &mut Vec<Change<K>>,
    ) -> anyhow::Result<Position<K>> {
        let mut watch = match open_watch {
            Some(watch) => watch,
            None => self.open(&version).await?,
        };
        let overdue = watch.began + Duration::from_secs(WATCH_SECONDS.into()) + TIMEOUT;
        let deadline = time_limit.map_or(overdue, |limit| Instant::now() + limit);
        let mut next = timeout_at(deadline, watch.events.next()).await.ok();
        ensure!(next.is_some() || time_limit.is_some(), "the API server has gone silent");
        while let Some(event) = next {
            let is_early = watch.began.elapsed() < MIN_WATCH;
            match event.transpose().map_err(root_cause)? {
                None if is_early => bail!("the API server ends each watch at once"),
                None => return Ok(Position { version, open_watch: None }),
                // The server has dropped the history that we were following.
                Some(WatchEvent::Error(status)) if status.code == 410 && !is_early => {
                    return self.list(changes).await;
                }
                Some(event) => version = record(event, changes)?,
            }
            next = watch.events.next().now_or_never();
        }
        Ok(Position { version, open_watch: Some(watch) })
    }

    async fn open(&mut self, version: &str) -> anyhow::Result<OpenWatch<K>> {
        let mut query = WatchParams::default().timeout(WATCH_SECONDS);
        query.label_selector = self.labels.clone();
        query.field_selector = self.fields.clone();
        let events = answered(self.api.watch(&query, version)).await?.boxed();
        Ok(OpenWatch { events, began: Instant::now() })
    }
}

/// Adds the event's change to `changes`, if it has one, and returns the event's version.
fn record<K: Resource>(
    event: WatchEvent<K>,
    changes: &mut Vec<Change<K>>,
) -> anyhow::Result<String> {
    let (version, change) = match event {
        WatchEvent::Added(object) | WatchEvent::Modified(object) => {
            (object.meta().resource_version.clone(), Change::Applied(object))
        }
        WatchEvent::Deleted(object) => {
            (object.meta().resource_version.clone(), Change::Deleted(object))
        }
        WatchEvent::Bookmark(bookmark) => return Ok(bookmark.metadata.resource_version),
        WatchEvent::Error(status) => bail!("{}", status.message),
    };
    changes.push(change);
    version.context("the API server sent an event with no version")
}
