use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::ensure;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};

const REQUEST: &[u8] = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n";

/// A keep-alive client that never retries, and learns of a closed connection only by using it.
pub struct Client {
    address: SocketAddr,
    connection: Option<TcpStream>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    requests: u32,
    failed: u32,
    slowest: Duration,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        Self { address, connection: None }
    }

    pub async fn post(&mut self) -> Tally {
        let start = Instant::now();
        let is_served =
            matches!(timeout(Duration::from_secs(20), self.exchange()).await, Ok(Ok(())));
        Tally { requests: 1, failed: (!is_served).into(), slowest: start.elapsed() }
    }

    async fn exchange(&mut self) -> anyhow::Result<()> {
        let mut stream = match self.connection.take() {
            Some(stream) => stream,
            None => TcpStream::connect(self.address).await?,
        };
        stream.write_all(REQUEST).await?;
        let mut response = Vec::with_capacity(512);
        while !response.ends_with(b"\r\n\r\nok") {
            ensure!(stream.read_buf(&mut response).await? > 0, "closed");
            ensure!(response.starts_with(b"HTTP/1.1 200"), "refused");
        }
        let is_last =
            String::from_utf8_lossy(&response).to_lowercase().contains("connection: close");
        self.connection = (!is_last).then_some(stream);
        Ok(())
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, one| Self {
            requests: sum.requests + one.requests,
            failed: sum.failed + one.failed,
            slowest: sum.slowest.max(one.slowest),
        })
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requests, failed, slowest } = self;
        write!(f, "{failed} of {requests} failed; slowest {} ms", slowest.as_millis())
    }
}
