//! Room for bodies that wait for a slow client: in memory while they are small, and then on disk.
//!
//! Nothing here knows of HTTP. Running out of room is never an error: the pipeline then streams the body.

mod file;
mod spool;
mod usage;

pub use self::spool::Spool;
pub use self::usage::{BufferUsage, ByteCount, Direction};
