//! The streams of an HTTP/2 client, and the limits that they share. It may use the rest of `downstream`.

mod body;
mod cancellations;
mod stream;
mod totals;
mod windows;

pub use self::cancellations::CancellationRate;
pub use self::stream::Http2Stream;
pub use self::totals::{MAX_STREAMS, StreamTotals};
pub use self::windows::{CONNECTION_WINDOW, ReceiveWindows, WIDE_STREAM_WINDOW};
