//! One request on a connection of its own, byte for byte as written.

use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{DEADLINE, assert_contains, read_chunks};

#[derive(Debug)]
pub struct Answer {
    /// 0 if the connection closed with no answer.
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    /// `request` is `METHOD TARGET|Name: value|...`, with the host `a.test` unless it has another.
    ///
    /// Returns once the server has closed the connection. An answer arrives before its request is counted
    /// and its backend released, so a test that went on at once would race with that.
    pub async fn of(server: SocketAddr, request: &str) -> Self {
        Self::over(TcpStream::connect(server).await.unwrap(), request).await
    }

    pub async fn over(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: &str) -> Self {
        let mut lines: Vec<_> = request.split('|').map(str::to_owned).collect();
        lines[0] += " HTTP/1.1";
        lines.extend((!request.contains("|Host:")).then(|| "Host: a.test".into()));
        let request = format!("{}\r\nConnection: close\r\n\r\n", lines.join("\r\n"));
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut bytes = Vec::new();
        let _ = tokio::time::timeout(DEADLINE, stream.read_to_end(&mut bytes)).await.unwrap();
        let text = String::from_utf8_lossy(&bytes);
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or_default();
        let status = head.get(9..12).map_or(0, |status| status.parse().unwrap());
        let mut answer = Self { status, head: head.into(), body: body.into() };
        if answer.header("transfer-encoding") == "chunked" && !body.is_empty() {
            answer.body =
                String::from_utf8(read_chunks(&mut body.as_bytes()).await.unwrap()).unwrap();
        } else if !answer.header("content-length").is_empty() && !request.starts_with("HEAD") {
            assert_contains(&head.to_lowercase(), &format!("content-length: {}", body.len()));
        }
        answer
    }

    /// The values of all its lines, joined by ` | `.
    pub fn header(&self, name: &str) -> String {
        let fields = self.head.lines().filter_map(|line| line.split_once(':'));
        let named = fields.filter(|(own, _)| own.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.trim()).collect::<Vec<_>>().join(" | ")
    }

    /// The status, and the Location or else the body.
    pub fn summary(&self) -> String {
        let location = self.header("location");
        format!(
            "{} {}",
            self.status,
            if location.is_empty() { self.body.trim_end() } else { &location }
        )
    }
}
