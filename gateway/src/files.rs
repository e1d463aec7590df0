//! The files that routes serve. A request thread never waits for a disk.
//!
//! ```text
//! search          which of a request's paths exists, given a way to look one up
//! at_once         that way on a request thread, from the kernel's caches and ours; it gives up rather than wait
//! recent_lookups  what a request thread has just found, for the other requests of the same batch
//! blocking        that way on a blocking thread, which always gives an answer
//! versions        a file's stamp, tag and date
//! cache           small files and their compressed forms, by stamp
//! body            reading a file that is being sent
//! ```

mod at_once;
mod blocking;
mod body;
mod cache;
mod recent_lookups;
mod search;
mod versions;

use std::io;

use evenkeel_policy::{FileSearch, FoundFile};
use tokio::task::spawn_blocking;

pub use self::body::FileBody;
use crate::batch::after_ready_tasks;

/// Finds and opens the first of the search's paths that exists.
pub async fn find(search: FileSearch<'_>) -> io::Result<Option<FoundFile<FileBody>>> {
    // The other requests that have come are read first, so that one lookup can answer all that want the same file.
    after_ready_tasks().await;
    if let Ok(found) = at_once::find(&search) {
        return Ok(found);
    }
    let root = search.root.to_owned();
    let paths = search.paths.to_vec();
    let codings = search.codings.to_vec();
    let FileSearch { follows_links, asked_at, .. } = search;
    let find = move || {
        blocking::find(&FileSearch {
            root: &root,
            follows_links,
            paths: &paths,
            codings: &codings,
            asked_at,
        })
    };
    spawn_blocking(find).await?
}
