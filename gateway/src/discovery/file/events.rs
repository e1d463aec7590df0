//! File-system events for all file sources, from one watcher: inotify allows a user few.
//!
//! Directories are watched, not files, because replacing a file ends a watch on it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Config, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// A writer that has been silent for this long is taken to keep the file open for good.
const WRITER_TIMEOUT: Duration = Duration::from_secs(30);

type Subscribers = HashMap<PathBuf, HashMap<PathBuf, Vec<Weak<Activity>>>>;

/// By directory, then by file. Never held while calling the watcher, whose thread takes it too.
static SUBSCRIBERS: LazyLock<Mutex<Subscribers>> = LazyLock::new(Mutex::default);
static WATCHER: LazyLock<Option<Mutex<RecommendedWatcher>>> = LazyLock::new(|| {
    // Each poll opens its file, which must not cause an event.
    let config =
        Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
    RecommendedWatcher::new(|event: notify::Result<Event>| event.iter().for_each(dispatch), config)
        .inspect_err(|error| tracing::warn!("cannot watch files, so they are polled: {error}"))
        .ok()
        .map(Mutex::new)
});

/// What is happening to one file.
#[derive(Default)]
pub(super) struct Activity {
    changed: Notify,
    /// The last write since the file was last closed or replaced.
    unfinished_write: Mutex<Option<Instant>>,
}

impl Activity {
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn is_being_written(&self) -> bool {
        self.unfinished_write.lock().is_some_and(|at| at.elapsed() < WRITER_TIMEOUT)
    }
}

/// Follows `path`, and the file that it links to, until `activity` is dropped. Call it again when
/// the file has changed: the link may have moved, or the directory may have been made anew.
pub(super) fn subscribe(path: &Path, activity: &Arc<Activity>) {
    let Some(watcher) = &*WATCHER else { return };
    let link = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)));
    let target = path.canonicalize().ok().filter(|target| Some(target) != link.as_ref());
    for file in link.into_iter().chain(target) {
        let Some(directory) = file.parent() else { continue };
        let mut subscribers = SUBSCRIBERS.lock();
        // Those that have ended go now and then, so that the cost stays constant for each call.
        if rand::random_ratio(1, 1_024) {
            subscribers.retain(|_, files| {
                files.retain(|_, all| all.iter().any(|other| other.strong_count() > 0));
                !files.is_empty()
            });
        }
        let all =
            subscribers.entry(directory.to_owned()).or_default().entry(file.clone()).or_default();
        all.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(activity));
        all.push(Arc::downgrade(activity));
        drop(subscribers);
        // Polling goes on regardless.
        let _ = watcher.lock().watch(directory, RecursiveMode::NonRecursive);
    }
}

fn dispatch(event: &Event) {
    let subscribers = SUBSCRIBERS.lock();
    for path in &event.paths {
        let Some(files) = path.parent().and_then(|directory| subscribers.get(directory)) else {
            continue;
        };
        for activity in files.get(path).into_iter().flatten().filter_map(Weak::upgrade) {
            match event.kind {
                // Only inotify reports the close that ends a write.
                EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                    *activity.unfinished_write.lock() = Some(Instant::now());
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write))
                | EventKind::Modify(ModifyKind::Name(_))
                | EventKind::Create(_)
                | EventKind::Remove(_) => {
                    *activity.unfinished_write.lock() = None;
                    activity.changed.notify_one();
                }
                _ => {}
            }
        }
        // A ConfigMap changes by the renaming of a link beside the file.
        if matches!(event.kind, EventKind::Modify(ModifyKind::Name(_))) && path.is_symlink() {
            let neighbours = files.values().flatten().filter_map(Weak::upgrade);
            neighbours.for_each(|activity| activity.changed.notify_one());
        }
    }
}
