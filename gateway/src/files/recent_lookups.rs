//! A request thread's latest lookups of paths.
//!
//! A lookup that began after a request had come is as good as one made for that request. So under load, the requests
//! that a thread reads together share one lookup of each file, and still no change is ever missed.

use std::cell::RefCell;
use std::ffi::OsString;
use std::hash::BuildHasher;
use std::path::Path;

use foldhash::fast::FixedState;
use tokio::time::Instant;

use super::search::Kind;
use super::versions::Stamp;

/// About twice the paths that one batch of requests looks up.
const SLOTS: usize = 128;

/// What is at a path. `None` if that is neither a file nor a directory, or nothing.
pub type Found = Option<(Kind, Stamp)>;

/// The latest lookup of the paths that share a hash.
#[derive(Default)]
struct Slot {
    root: OsString,
    path: OsString,
    follows_links: bool,
    /// When the lookup began, and what it found.
    result: Option<(Instant, Found)>,
}

thread_local! {
    static LOOKUPS: RefCell<Vec<Slot>> =
        RefCell::new(std::iter::repeat_with(Slot::default).take(SLOTS).collect());
}

/// Gives what a lookup of `path` under `root` has found since `asked_at`, or else calls `look_up`.
pub fn since<E>(
    asked_at: Instant,
    root: &Path,
    path: &Path,
    follows_links: bool,
    look_up: impl FnOnce() -> Result<Found, E>,
) -> Result<Found, E> {
    // As paths, `a` and `a/` would be equal.
    let (root, path) = (root.as_os_str(), path.as_os_str());
    LOOKUPS.with_borrow_mut(|slots| {
        let slot = &mut slots[FixedState::default().hash_one((root, path)) as usize % SLOTS];
        if let Some((began, found)) = slot.result
            && began > asked_at
            && (&*slot.root, &*slot.path, slot.follows_links) == (root, path, follows_links)
        {
            return Ok(found);
        }
        let began = Instant::now();
        let found = look_up()?;
        root.clone_into(&mut slot.root);
        path.clone_into(&mut slot.path);
        slot.follows_links = follows_links;
        slot.result = Some((began, found));
        Ok(found)
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_lookup_serves_only_requests_that_came_before_it_for_the_same_path() {
        let is_looked_up = |asked_at, root: &str, path: &str| {
            let mut has_run = false;
            let look_up = || {
                has_run = true;
                Ok::<_, ()>(None)
            };
            since(asked_at, root.as_ref(), path.as_ref(), false, look_up).unwrap();
            has_run
        };
        let earlier = Instant::now() - Duration::from_millis(1);
        assert!(is_looked_up(earlier, "www", "a"));
        assert!(!is_looked_up(earlier, "www", "a"));
        assert!(is_looked_up(Instant::now(), "www", "a"));
        assert!(is_looked_up(earlier, "www", "a/") && is_looked_up(earlier, "other", "a"));

        let through_link = || Err("looked up");
        assert!(since(earlier, "other".as_ref(), "a".as_ref(), true, through_link).is_err());
    }
}
