//! Lists one kind of Kubernetes object, and then watches it.
//!
//! `kube-runtime`'s watcher is not used: it starts each watch anew without a pause or a word, so a server
//! that has gone silent would look healthy.

mod client;
mod failing_watches;
mod failure;
mod watch;

pub use self::client::connect;
pub use self::failing_watches::FailingWatches;
pub use self::failure::is_not_found;
pub use self::watch::{Change, Watch};
