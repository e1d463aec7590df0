//! Clients that take seconds over one upload or download, and so live through faults, reloads and upgrades.

use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;

use crate::harness::*;

/// Every slow upload and download has this body, which is too large for the gateway to keep in memory.
pub static SLOW_BODY: LazyLock<String> = LazyLock::new(|| numbered_text(PIECES * PIECE_BYTES));
const PIECES: usize = 20;
const PIECE_BYTES: usize = 50_000;
const PAUSE: Duration = Duration::from_millis(100);

/// Returns the status. A download that is not exactly [`SLOW_BODY`] is an error.
pub async fn transfer_slowly(gateway: SocketAddr, path: &str, is_upload: bool) -> io::Result<u16> {
    let socket = TcpSocket::new_v4()?;
    // Otherwise the kernel would take the whole download at once.
    socket.set_recv_buffer_size(PIECE_BYTES as u32)?;
    let mut stream = BufReader::new(socket.connect(gateway).await?);
    let (method, upload) = if is_upload { ("POST", &**SLOW_BODY) } else { ("GET", "") };
    let length = upload.len();
    let head = format!("{method} {path} HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(head.as_bytes()).await?;
    for piece in upload.as_bytes().chunks(PIECE_BYTES) {
        tokio::time::sleep(PAUSE).await;
        stream.write_all(piece).await?;
    }
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    let status = head.get(9..12).and_then(|status| status.parse().ok());
    if status == Some(200) && !is_upload {
        for expected in SLOW_BODY.as_bytes().chunks(PIECE_BYTES) {
            tokio::time::sleep(PAUSE).await;
            let mut piece = vec![0; PIECE_BYTES];
            stream.read_exact(&mut piece).await?;
            assert!(piece == expected, "{path} is damaged");
        }
    }
    status.ok_or(io::ErrorKind::InvalidData.into())
}
