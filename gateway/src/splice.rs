//! Moves bytes from one socket to another through a pipe, so that the kernel need not copy them.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::task::{Context, Poll, ready};

use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::descriptors::Descriptor;

/// The most that a pipe takes at once, and so the most that it holds for a receiver that is behind.
const MAX_BYTES: usize = 128 << 10;
/// A connection holds a pipe only while its receiver is behind, so a few serve a thread.
const MAX_SPARES: usize = 4;

thread_local! {
    static SPARES: RefCell<Vec<Pipe>> = const { RefCell::new(Vec::new()) };
}

/// A pipe, with the count of the bytes that are in it.
pub struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    length: usize,
    _descriptors: [Descriptor; 2],
}

impl Pipe {
    /// Takes some of the bytes that wait in `socket`. Gives `Ok(None)` if it got none, or if there are no
    /// descriptors for a pipe. Only a read can then tell why: a splice also stops at urgent data.
    pub fn filled_from(socket: &TcpStream) -> io::Result<Option<Self>> {
        let Some(mut pipe) = SPARES.with_borrow_mut(Vec::pop).or_else(Self::open) else {
            return Ok(None);
        };
        match splice(socket, None, &pipe.writer, None, MAX_BYTES, SpliceFlags::NONBLOCK) {
            Ok(length @ 1..) => {
                pipe.length = length;
                Ok(Some(pipe))
            }
            // The socket reports a reset only once, so a read would take it for an orderly end.
            Err(error @ rustix::io::Errno::CONNRESET) => Err(error.into()),
            Ok(0) | Err(_) => {
                pipe.keep_as_spare();
                Ok(None)
            }
        }
    }

    fn open() -> Option<Self> {
        let _descriptors = [Descriptor::for_buffer()?, Descriptor::for_buffer()?];
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
        Some(Self { reader, writer, length: 0, _descriptors })
    }

    /// How many bytes are in the pipe.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Sends some of the pipe's bytes to `socket`, and gives their number.
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        socket: &TcpStream,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(socket.poll_write_ready(cx))?;
            let send = || {
                Ok(splice(&self.reader, None, socket, None, self.length, SpliceFlags::NONBLOCK)?)
            };
            match socket.try_io(Interest::WRITABLE, send) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                sent => return Poll::Ready(sent.inspect(|sent| self.length -= sent)),
            }
        }
    }

    /// Keeps the pipe for the thread's next use. One that still has bytes is closed, since those are another
    /// connection's.
    pub fn keep_as_spare(self) {
        SPARES.with_borrow_mut(|spares| {
            if self.length == 0 && spares.len() < MAX_SPARES {
                spares.push(self);
            }
        });
    }
}
