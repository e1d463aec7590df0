//! One buffered body.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use evenkeel_config::BufferLimits;
use evenkeel_policy::{Failure, FailureKind, may_log_failure};
use tokio::task::JoinHandle;

use super::file::{SpoolFile, spawn};
use super::usage::{BufferUsage, ByteCount, Direction, Reservation};

/// A request keeps less than this in memory. A file is read in blocks of this size.
const BLOCK_BYTES: usize = 64 << 10;
/// A response keeps less, since its client holds a piece of it too, and one connection may have a hundred.
const RESPONSE_MEMORY_BYTES: usize = 16 << 10;

/// A queue of bytes, of which the earlier are in a file and the latest in memory.
///
/// A request's spool keeps what has been read, for a retry. A response's gives that room back.
///
/// A piece is always taken, and [`Self::poll_room`] then says whether another may follow. So a spool with no room
/// holds one piece, as streaming would, and the counts never pass their limits.
pub struct Spool {
    direction: Direction,
    disk: Disk,
    /// The disk has failed a write, so no other is tried.
    has_write_failed: bool,
    /// The bytes of the write that is under way. They follow those in the file.
    writing: Bytes,
    /// The bytes that follow those being written.
    latest: Vec<u8>,
    /// How many bytes have gone into the file, and how many of those have been read.
    stored: u64,
    position: u64,
    /// A block that has been read from the file, and not yet taken.
    block: Option<Bytes>,
    /// A request's `latest` bytes have been read.
    has_read_latest: bool,
    memory: Reservation,
    connection_share: Reservation,
}

/// The file does one thing at a time, and belongs to the thread that does it.
enum Disk {
    Idle(Box<SpoolFile>),
    Writing(JoinHandle<(Box<SpoolFile>, io::Result<()>)>),
    Reading(JoinHandle<(Box<SpoolFile>, io::Result<Bytes>)>),
    /// A read has failed, so the body is lost.
    Lost,
}

/// A body that cannot be read back fails its request, through no fault of the client or the backend.
fn lost(error: io::Error) -> Failure {
    Failure::io(FailureKind::Internal, &error)
}

impl Spool {
    /// `connection` counts what all the bodies of the client's connection hold.
    pub fn new(
        direction: Direction,
        limits: &BufferLimits,
        usage: &BufferUsage,
        connection: &ByteCount,
    ) -> Self {
        let file = SpoolFile::new(limits.directory.clone(), usage.disk.reservation(limits.disk));
        Self {
            direction,
            disk: Disk::Idle(Box::new(file)),
            has_write_failed: false,
            writing: Bytes::new(),
            latest: Vec::new(),
            stored: 0,
            position: 0,
            block: None,
            has_read_latest: false,
            memory: usage.memory.reservation(limits.memory),
            connection_share: connection.reservation(limits.per_body),
        }
    }

    /// Where the next piece is to be appended. A request's spool takes none once it has been read.
    pub fn end(&mut self) -> &mut Vec<u8> {
        &mut self.latest
    }

    /// How many bytes the spool holds.
    pub fn held(&self) -> u64 {
        let given_back = if self.direction == Direction::Response { self.position } else { 0 };
        self.stored - given_back + self.in_memory()
    }

    pub fn has_unread(&self) -> bool {
        self.position < self.stored
            || !self.writing.is_empty()
            || (!self.latest.is_empty() && !self.has_read_latest)
    }

    /// All the bytes, if none has gone to the file.
    pub fn as_slice(&self) -> Option<&[u8]> {
        (self.stored == 0 && self.writing.is_empty()).then_some(&self.latest)
    }

    /// Finds room for what has been appended, and is ready with whether there was any. It waits only for the disk.
    pub fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Failure>> {
        if !self.connection_share.resize(self.held()) {
            return Poll::Ready(Ok(false));
        }
        let memory_bytes = match self.direction {
            Direction::Request => BLOCK_BYTES,
            Direction::Response => RESPONSE_MEMORY_BYTES,
        };
        loop {
            // Taking more during a write would double the memory of each of a connection's hundred streams.
            let is_disk_idle = self.poll_disk(cx).map_err(lost)?.is_ready();
            if self.writing.is_empty()
                && self.latest.len() < memory_bytes
                && self.memory.resize(self.in_memory())
            {
                return Poll::Ready(Ok(true));
            }
            if !is_disk_idle {
                return Poll::Pending;
            }
            if !self.begin_write() {
                return Poll::Ready(Ok(false));
            }
        }
    }

    /// Gives the next piece. There must be [unread bytes](Self::has_unread).
    pub fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Failure>> {
        let piece = loop {
            if let Some(block) = self.block.take() {
                self.position += block.len() as u64;
                break block;
            }
            ready!(self.poll_disk(cx)).map_err(lost)?;
            if self.block.is_some() {
                continue;
            }
            if self.position < self.stored {
                self.begin_read();
            } else if self.direction == Direction::Request {
                self.has_read_latest = true;
                break Bytes::copy_from_slice(&self.latest);
            } else {
                break std::mem::take(&mut self.latest).into();
            }
        };
        self.memory.shrink_to(self.in_memory());
        self.connection_share.shrink_to(self.held());
        Poll::Ready(Ok(piece))
    }

    /// Makes a request's bytes unread again. A read that is under way is for an old position, so this waits for it.
    pub fn poll_rewind(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        ready!(self.poll_disk(cx)).map_err(lost)?;
        self.block = None;
        self.position = 0;
        self.has_read_latest = false;
        Poll::Ready(Ok(()))
    }

    fn in_memory(&self) -> u64 {
        (self.writing.len() + self.latest.len()) as u64
    }

    /// Starts to move the latest bytes to the idle file. Returns false if there is no room for them.
    fn begin_write(&mut self) -> bool {
        let Disk::Idle(file) = &mut self.disk else { return false };
        if self.has_write_failed || !file.reserve(self.latest.len()) {
            return false;
        }
        self.writing = std::mem::take(&mut self.latest).into();
        let bytes = self.writing.clone();
        if let Disk::Idle(mut file) = std::mem::replace(&mut self.disk, Disk::Lost) {
            self.disk = Disk::Writing(spawn(move || {
                let written = file.append(&bytes);
                (file, written)
            }));
        }
        true
    }

    fn begin_read(&mut self) {
        let position = self.position;
        let count = (self.stored - position).min(BLOCK_BYTES as u64);
        let gives_room_back = self.direction == Direction::Response;
        if let Disk::Idle(mut file) = std::mem::replace(&mut self.disk, Disk::Lost) {
            self.disk = Disk::Reading(spawn(move || {
                let block = file.read(position, count as usize);
                if gives_room_back {
                    file.free_before(position + count);
                }
                (file, block)
            }));
        }
    }

    /// Is ready once the file is idle. A write that has failed leaves its bytes in memory, so it is no error.
    fn poll_disk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.disk {
            Disk::Idle(_) => {}
            Disk::Lost => return Poll::Ready(Err(io::Error::other("a buffered body is lost"))),
            Disk::Writing(write) => {
                let joined = ready!(Pin::new(write).poll(cx));
                self.disk = Disk::Lost;
                let (file, written) = joined?;
                self.disk = Disk::Idle(file);
                self.end_write(written);
            }
            Disk::Reading(read) => {
                let joined = ready!(Pin::new(read).poll(cx));
                self.disk = Disk::Lost;
                let (file, block) = joined?;
                self.block = Some(block?);
                self.disk = Disk::Idle(file);
            }
        }
        Poll::Ready(Ok(()))
    }

    fn end_write(&mut self, written: io::Result<()>) {
        let bytes = std::mem::take(&mut self.writing);
        match written {
            Ok(()) => {
                self.stored += bytes.len() as u64;
                self.memory.shrink_to(self.in_memory());
            }
            Err(error) => {
                self.has_write_failed = true;
                self.latest.splice(..0, bytes);
                if may_log_failure() {
                    tracing::warn!("a body is streamed, since it cannot be buffered in {error}");
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use proptest::prelude::*;

    use super::*;

    const KIB: u64 = 1 << 10;

    /// Bytes that differ by their place in the body.
    fn body(range: std::ops::Range<usize>) -> Vec<u8> {
        range.map(|place| (place % 251) as u8).collect()
    }

    async fn read(spool: &mut Spool, into: &mut Vec<u8>) {
        into.extend_from_slice(&poll_fn(|cx| spool.poll_read(cx)).await.unwrap());
    }

    async fn read_all(spool: &mut Spool, into: &mut Vec<u8>) {
        while spool.has_unread() {
            read(spool, into).await;
        }
    }

    fn limits() -> impl Strategy<Value = BufferLimits> {
        let size = || prop_oneof![Just(0), 0..600 * KIB, Just(u64::MAX)];
        (size(), size(), size(), 0..4).prop_map(|(memory, disk, per_body, is_writable)| {
            let directory = if is_writable > 0 { std::env::temp_dir() } else { "/dev/null".into() };
            BufferLimits { memory, disk, per_body, directory }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(100))]

        /// Each step appends this many bytes if there is room, or with `None` reads a piece.
        #[test]
        fn bytes_come_out_as_they_went_in_within_any_limits(
            limits in limits(),
            steps in prop::collection::vec(prop::option::weighted(0.7, 1..100_000usize), 0..30),
            is_request: bool,
        ) {
            let (usage, connection) = (BufferUsage::default(), ByteCount::default());
            let direction = if is_request { Direction::Request } else { Direction::Response };
            let mut spool = Spool::new(direction, &limits, &usage, &connection);
            let (mut length, mut taken) = (0, Vec::new());
            tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
                for step in steps {
                    match step {
                        Some(count) if poll_fn(|cx| spool.poll_room(cx)).await.unwrap() => {
                            spool.end().extend(body(length..length + count));
                            length += count;
                        }
                        None if !is_request && spool.has_unread() => read(&mut spool, &mut taken).await,
                        _ => {}
                    }
                    assert!(usage.memory.get() <= limits.memory && usage.disk.get() <= limits.disk);
                    assert!(connection.get() <= limits.per_body);
                    assert!(spool.in_memory() < limits.memory.min(64 * KIB) + 100_000);
                }
                if is_request && spool.has_unread() {
                    read(&mut spool, &mut Vec::new()).await;
                    poll_fn(|cx| spool.poll_rewind(cx)).await.unwrap();
                }
                read_all(&mut spool, &mut taken).await;
            });
            assert!(taken == body(0..length));
            drop(spool);
            assert_eq!((usage.memory.get(), connection.get()), (0, 0));
        }
    }

    #[tokio::test]
    async fn a_response_that_is_read_as_it_comes_can_be_larger_than_all_the_room() {
        let directory = std::env::temp_dir();
        let limits = BufferLimits { memory: 0, disk: 2_048 * KIB, per_body: 512 * KIB, directory };
        let (usage, connection) = (BufferUsage::default(), ByteCount::default());
        let mut spool = Spool::new(Direction::Response, &limits, &usage, &connection);
        let mut taken = Vec::new();
        for start in (0..8_000_000).step_by(200_000) {
            spool.end().extend(body(start..start + 200_000));
            assert!(poll_fn(|cx| spool.poll_room(cx)).await.unwrap(), "at {start}");
            read_all(&mut spool, &mut taken).await;
        }
        assert!(taken == body(0..8_000_000));
    }
}
