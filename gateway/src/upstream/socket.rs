//! The socket of a connection to a backend, and the reads that test it while it is idle.

use std::io::{self, Read};

use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

pub type Socket = Either<TcpStream, UnixStream>;

/// A reader that never waits. It makes no system call unless the reactor has seen an event.
pub struct ReadyBytes<'a>(pub &'a Socket);

impl Read for ReadyBytes<'_> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0 {
            Socket::Left(socket) => socket.try_read(buffer),
            Socket::Right(socket) => socket.try_read(buffer),
        }
    }
}

/// Registers another thread's socket with this thread, if `is_quiet` holds. The other thread may not have
/// seen the socket's latest events, so `is_quiet` gets a reader that always asks the kernel.
pub fn adopt(socket: Socket, is_quiet: impl FnOnce(&mut dyn Read) -> bool) -> Option<Socket> {
    match socket {
        Socket::Left(socket) => {
            let mut socket = socket.into_std().ok()?;
            is_quiet(&mut socket).then(|| TcpStream::from_std(socket))?.ok().map(Socket::Left)
        }
        Socket::Right(socket) => {
            let mut socket = socket.into_std().ok()?;
            is_quiet(&mut socket).then(|| UnixStream::from_std(socket))?.ok().map(Socket::Right)
        }
    }
}
