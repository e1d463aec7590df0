//! Reads a client's TLS hello, and keeps its bytes so that they can be passed on unopened.

use std::io::{self, ErrorKind, Read};

use bytes::BytesMut;
use rustls::server::{Accepted, AcceptedAlert, Acceptor};
use tokio::net::TcpStream;

/// The start of a connection, as far as a TLS hello reaches.
pub struct Hello {
    /// Every byte that has been read from the client.
    pub bytes: BytesMut,
    /// The hello, from which the handshake can go on, or the reason why the bytes are not one.
    pub parsed: Result<Accepted, (rustls::Error, AcceptedAlert)>,
}

impl Hello {
    /// Fails if the client stops within its hello, or if the hello has more than `max_bytes`. The caller
    /// limits the time.
    pub async fn read(socket: &TcpStream, max_bytes: usize) -> io::Result<Self> {
        let (mut acceptor, mut bytes) = (Acceptor::default(), BytesMut::new());
        while bytes.len() < max_bytes {
            socket.readable().await?;
            let room = (max_bytes - bytes.len()) as u64;
            match acceptor.read_tls(&mut CopyingReader { socket, copy: &mut bytes }.take(room)) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Err(error) => return Err(error),
            }
            if let Some(parsed) = acceptor.accept().transpose() {
                return Ok(Self { bytes, parsed });
            }
        }
        Err(io::Error::other("the hello exceeds max_header_size"))
    }

    /// The name that the client has asked for, in lower case.
    pub fn server_name(&self) -> Option<String> {
        self.parsed.as_ref().ok()?.client_hello().server_name().map(str::to_owned)
    }
}

/// A reader that never waits, and that keeps a copy of what it has read.
struct CopyingReader<'a> {
    socket: &'a TcpStream,
    copy: &'a mut BytesMut,
}

impl Read for CopyingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.socket.try_read(buffer)?;
        self.copy.extend_from_slice(&buffer[..count]);
        Ok(count)
    }
}
