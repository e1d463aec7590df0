//! Relaying an upgraded connection or a TCP connection. Either side may stop sending while the other goes on.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use evenkeel_policy::{Failure, FailureKind};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::splice::Pipe;
use crate::timer::Timer;

/// The most that one read takes, and so the most that a direction holds for a receiver that is behind.
const READ_BYTES: usize = 32 << 10;
/// Once a sender's recent reads come to this much, its next bytes are spliced. Fewer cost less to copy.
const BULK_BYTES: usize = 16 << 10;

/// How long a client may stay silent once its backend has finished. An idle client does not notice that, and
/// would keep its place at the backend for the whole of `timeouts.tunnel`.
const AFTER_BACKEND_END: Duration = Duration::from_secs(30);

/// A connection at one end of a tunnel.
pub trait TunnelEnd: AsyncRead + AsyncWrite + Unpin {
    /// The socket, if bytes may be spliced to it and from it: nothing encrypts them, and none wait in a buffer.
    fn bare_socket(&self) -> Option<&TcpStream> {
        None
    }

    /// Is told whether a write that went straight to the [socket](Self::bare_socket) had to wait.
    fn note_bare_write(&self, _: &Context<'_>, _progress: Poll<()>) {}
}

/// Pingora's streams have buffers of their own.
impl TunnelEnd for Box<dyn pingora_core::protocols::IO + '_> {}

/// Relays until both sides have finished, either breaks, or both are silent for `limit`. `early` is what
/// the backend sent behind its 101. The caller must then close both ends. As bytes move, `count` is told how many more the client has sent and got.
pub async fn relay(
    client: &mut impl TunnelEnd,
    backend: &mut impl TunnelEnd,
    early: &[u8],
    limit: Duration,
    timer: &mut Timer,
    mut count: impl FnMut(usize, usize),
) -> Result<(), Failure> {
    let (mut upload, mut download) = (Direction::new(&[]), Direction::new(early));
    let mut last_moved = Instant::now();
    poll_fn(|cx| {
        let (received_before, sent_before) = (upload.bytes_read, download.bytes_written);
        let was_downloading = !download.is_done();
        let has_ended = loop {
            // The directions take turns, so that a flood in one does not starve the other.
            let steps =
                (upload.poll_step(cx, client, backend), download.poll_step(cx, backend, client));
            match steps {
                // Tunnels often end in a reset, so that is no failure.
                (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) => break true,
                _ if upload.is_done_on_close(backend) && download.is_done_on_close(client) => {
                    break true;
                }
                (Poll::Pending, Poll::Pending) => break false,
                _ => {}
            }
        };
        let received = upload.bytes_read - received_before;
        let sent = download.bytes_written - sent_before;
        if received + sent > 0 {
            count(received, sent);
        }
        if has_ended {
            return Poll::Ready(Ok(()));
        }
        if received + sent > 0 || (was_downloading && download.is_done()) {
            last_moved = Instant::now();
        }
        if download.is_done() && AFTER_BACKEND_END < limit && matches!(upload.step, Step::Read) {
            return timer.poll_until(cx, last_moved + AFTER_BACKEND_END).map(Ok);
        }
        ready!(timer.poll_until(cx, last_moved + limit));
        Poll::Ready(Err(Failure::new(FailureKind::ReadTimeout, "silent for timeouts.tunnel")))
    })
    .await
}

/// One direction of a tunnel. Bytes pass through the stack or a shared pipe, so it holds memory only while its receiver is behind.
struct Direction {
    step: Step,
    /// The last read, plus half of the one before, and so on. A short end of a large message so changes little.
    recent_bytes: usize,
    bytes_read: usize,
    bytes_written: usize,
}

/// What a direction does next.
enum Step {
    Read,
    /// Write these bytes, which the receiver did not take at once.
    Write(Bytes),
    /// Send the bytes in this pipe.
    Splice(Pipe),
    Flush,
    /// Tell the receiver that the sender has finished.
    Shutdown,
    Done,
}

impl Direction {
    fn new(early: &[u8]) -> Self {
        let step = if early.is_empty() { Step::Read } else { Step::sending(early) };
        Self { step, recent_bytes: 0, bytes_read: 0, bytes_written: 0 }
    }

    fn is_done(&self) -> bool {
        matches!(self.step, Step::Done)
    }

    fn count_read(&mut self, bytes: usize) {
        self.bytes_read += bytes;
        self.recent_bytes = self.recent_bytes / 2 + bytes;
    }

    /// Whether closing `receiver` would do all that is left, which saves a system call. TLS has a message to send first.
    fn is_done_on_close(&self, receiver: &impl TunnelEnd) -> bool {
        self.is_done() || (matches!(self.step, Step::Shutdown) && receiver.bare_socket().is_some())
    }

    /// Is ready if it has made progress. A direction that is done stays pending.
    ///
    /// Only a failed read is an error. A receiver that takes no more bytes ends just this direction, since its
    /// last words, such as the reason why it has closed, may still be on their way in the other.
    fn poll_step(
        &mut self,
        cx: &mut Context<'_>,
        sender: &mut impl TunnelEnd,
        receiver: &mut impl TunnelEnd,
    ) -> Poll<io::Result<()>> {
        if self.recent_bytes >= BULK_BYTES
            && matches!(self.step, Step::Read)
            && let (Some(socket), Some(_)) = (sender.bare_socket(), receiver.bare_socket())
        {
            ready!(socket.poll_read_ready(cx))?;
            if let Some(pipe) = Pipe::filled_from(socket)? {
                self.count_read(pipe.length());
                self.step = Step::Splice(pipe);
            }
        }
        let receiver = Pin::new(receiver);
        let next = match &mut self.step {
            Step::Read => {
                let mut space = [MaybeUninit::uninit(); READ_BYTES];
                let mut buffer = ReadBuf::uninit(&mut space);
                match ready!(Pin::new(sender).poll_read(cx, &mut buffer)) {
                    // A TLS peer that stops sending without `close_notify` may still await its answer.
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                    read => read?,
                }
                let bytes = buffer.filled();
                self.count_read(bytes.len());
                if bytes.is_empty() {
                    Step::Shutdown
                } else {
                    match receiver.poll_write(cx, bytes) {
                        Poll::Ready(Ok(written)) => {
                            self.bytes_written += written;
                            Step::sending(&bytes[written..])
                        }
                        Poll::Ready(Err(_)) => Step::Done,
                        Poll::Pending => Step::sending(bytes),
                    }
                }
            }
            Step::Write(rest) => match ready!(receiver.poll_write(cx, rest)) {
                Ok(0) | Err(_) => Step::Done,
                Ok(written) => {
                    self.bytes_written += written;
                    rest.advance(written);
                    if rest.is_empty() { Step::Flush } else { Step::Write(std::mem::take(rest)) }
                }
            },
            Step::Splice(pipe) => {
                let no_socket = Poll::Ready(Ok(0));
                let sent = receiver.bare_socket().map_or(no_socket, |to| pipe.poll_send(cx, to));
                receiver.note_bare_write(
                    cx,
                    if sent.is_ready() { Poll::Ready(()) } else { Poll::Pending },
                );
                match ready!(sent) {
                    Ok(0) | Err(_) => Step::Done,
                    Ok(written) => {
                        self.bytes_written += written;
                        if pipe.length() > 0 {
                            return Poll::Ready(Ok(()));
                        }
                        Step::Read
                    }
                }
            }
            Step::Flush => ready!(receiver.poll_flush(cx)).map_or(Step::Done, |()| Step::Read),
            Step::Shutdown => {
                let _ = ready!(receiver.poll_shutdown(cx));
                Step::Done
            }
            Step::Done => return Poll::Pending,
        };
        if let Step::Splice(pipe) = std::mem::replace(&mut self.step, next) {
            pipe.keep_as_spare();
        }
        Poll::Ready(Ok(()))
    }
}

impl Step {
    /// The step that gets `rest` on its way.
    fn sending(rest: &[u8]) -> Self {
        if rest.is_empty() { Self::Flush } else { Self::Write(Bytes::copy_from_slice(rest)) }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, BufWriter, DuplexStream, duplex, split};
    use tokio::time::sleep;

    use super::*;

    const LIMIT: Duration = Duration::from_secs(60);

    impl TunnelEnd for DuplexStream {}
    impl TunnelEnd for BufWriter<DuplexStream> {}

    /// Sends `bytes` and finishes, and meanwhile reads all that comes.
    async fn exchange(stream: DuplexStream, bytes: &[u8]) -> Vec<u8> {
        let ((mut reader, mut writer), mut received) = (split(stream), Vec::new());
        let send = async {
            writer.write_all(bytes).await?;
            writer.shutdown().await
        };
        tokio::try_join!(send, reader.read_to_end(&mut received)).unwrap();
        received
    }

    #[tokio::test(start_paused = true)]
    async fn receivers_that_take_little_at_a_time_get_every_byte_in_order() {
        let upload: Vec<u8> = (0..100_000).map(|n| (n % 251) as u8).collect();
        let download: Vec<u8> = (0..70_000).map(|n| (n % 241) as u8).collect();
        for (client_room, backend_room) in [(100, 50_000), (50_000, 100)] {
            let (client, mut near) = duplex(client_room);
            let (backend, mut far) = duplex(backend_room);
            let (early, late) = download.split_at(300);
            let (mut timer, mut moved) = (Timer::default(), (0, 0));
            let count = |received, sent| moved = (moved.0 + received, moved.1 + sent);
            let (result, at_client, at_backend) = tokio::join!(
                relay(&mut near, &mut far, early, LIMIT, &mut timer, count),
                exchange(client, &upload),
                exchange(backend, late),
            );
            assert!(result.is_ok() && at_client == download && at_backend == upload);
            assert_eq!(moved, (100_000, 70_000));
        }
    }

    /// A stream that ends as TLS does without `close_notify`.
    struct Abrupt(DuplexStream);

    impl TunnelEnd for Abrupt {}

    impl AsyncRead for Abrupt {
        fn poll_read(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            buffer: &mut ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
            let has_ended = buffer.filled().is_empty();
            Poll::Ready(if has_ended { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) })
        }
    }

    impl AsyncWrite for Abrupt {
        fn poll_write(
            mut self: Pin<&mut Self>,
            cx: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            Pin::new(&mut self.0).poll_write(cx, bytes)
        }

        fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            Pin::new(&mut self.0).poll_flush(cx)
        }

        fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
            Pin::new(&mut self.0).poll_shutdown(cx)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_ends_without_close_notify_still_gets_its_answer() {
        let ((client, near), (mut backend, mut far)) = (duplex(100), duplex(100));
        let answer = async move {
            backend.read_to_end(&mut Vec::new()).await.unwrap();
            backend.write_all(b"late").await.unwrap();
        };
        let relay = async move {
            relay(&mut Abrupt(near), &mut far, &[], LIMIT, &mut Timer::default(), |_, _| ()).await
        };
        assert_eq!(tokio::join!(relay, answer, exchange(client, b"abc")).2, b"late");
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_client_does_not_long_outlast_its_backend() {
        let ((_client, mut near), (backend, mut far)) = (duplex(100), duplex(100));
        let (mut timer, start) = (Timer::default(), Instant::now());
        let close = async move {
            sleep(LIMIT * 3 / 4).await;
            drop(backend);
        };
        let (result, ()) =
            tokio::join!(relay(&mut near, &mut far, &[], LIMIT, &mut timer, |_, _| ()), close);
        assert!(result.is_ok());
        assert_eq!(start.elapsed().as_secs(), 45 + 30);
    }

    #[tokio::test(start_paused = true)]
    async fn each_message_is_flushed_and_postpones_the_timeout() {
        let ((mut client, near), (mut backend, far)) = (duplex(100), duplex(100));
        let (mut timer, start) = (Timer::default(), Instant::now());
        let talk = async {
            sleep(LIMIT / 2).await;
            client.write_u8(1).await.unwrap();
            assert_eq!(backend.read_u8().await.unwrap(), 1);
            sleep(LIMIT * 3 / 4).await;
            backend.write_u8(2).await.unwrap();
            assert_eq!(client.read_u8().await.unwrap(), 2);
        };
        let (mut near, mut far) = (BufWriter::new(near), BufWriter::new(far));
        let relay = relay(&mut near, &mut far, &[], LIMIT, &mut timer, |_, _| ());
        let (result, ()) = tokio::join!(relay, talk);
        assert!(result.is_err());
        assert_eq!(start.elapsed().as_secs(), 30 + 45 + 60);
    }
}
