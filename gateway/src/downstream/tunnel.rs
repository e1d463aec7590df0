//! Relaying an upgraded connection. Either side may stop sending while the other goes on.

use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use evenkeel_policy::{Failure, FailureKind, Outcome};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::time::{Instant, timeout_at};
use tokio_util::io::{InspectReader, InspectWriter};

use super::socket::ClientSocket;

/// Relays until both sides have finished, either breaks, or both are silent for `limit`. `early` is what
/// the backend sent behind its 101.
pub async fn relay(
    client: &mut ClientSocket,
    mut backend: impl AsyncRead + AsyncWrite + Unpin,
    early: &[u8],
    limit: Duration,
    outcome: &mut Outcome,
) -> Result<(), Failure> {
    let last_byte = Mutex::new(Instant::now());
    let (received, sent) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let note = |count: &AtomicUsize, bytes: &[u8]| {
        *last_byte.lock() = Instant::now();
        count.fetch_add(bytes.len(), Relaxed);
    };
    let client = InspectWriter::new(client, |bytes| note(&sent, bytes));
    let mut client = InspectReader::new(client, |bytes| note(&received, bytes));
    let mut copy = pin!(async {
        client.write_all(early).await?;
        client.flush().await?;
        copy_bidirectional(&mut client, &mut backend).await
    });
    let result = loop {
        let deadline = *last_byte.lock() + limit;
        if deadline <= Instant::now() {
            break Err(Failure::new(FailureKind::ReadTimeout, "silent for timeouts.tunnel"));
        }
        // Tunnels often end in a reset, so that is no failure.
        if timeout_at(deadline, &mut copy).await.is_ok() {
            break Ok(());
        }
    };
    outcome.body_bytes_received += received.load(Relaxed);
    outcome.body_bytes_sent += sent.load(Relaxed);
    result
}
