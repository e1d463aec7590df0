//! The access log's line for a TCP connection. It has no status, and otherwise keeps to a request's fields.
//!
//! Writing to memory cannot fail, so the results of writes are ignored.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use evenkeel_config::{AccessLogConfig, LogFormat};
use serde::Serialize;

use crate::protocol::connection_ends::ConnectionEnds;
use crate::protocol::refusal::Refusal;
use crate::record::access_record::{
    Attempt, seconds, write_attempts, write_named, write_quoted, write_seconds, write_time,
};

/// What is known of a TCP connection's client once its handshakes are over.
pub struct TcpClient {
    pub ends: ConnectionEnds,
    /// The address that the listener is bound to.
    pub listener: SocketAddr,
    /// The name in the client's TLS hello.
    pub server_name: Option<String>,
    /// The subject of the client's verified certificate.
    pub subject: Option<String>,
}

/// A TCP connection that has ended.
pub struct ConnectionRecord<'a> {
    pub(crate) client: &'a TcpClient,
    pub(crate) bytes_received: usize,
    pub(crate) bytes_sent: usize,
    pub(crate) duration: Duration,
    pub(crate) pool: Option<&'a str>,
    pub(crate) attempts: &'a [Attempt],
    pub(crate) cause: Option<&'a str>,
}

#[derive(Serialize)]
struct Json<'a> {
    time: String,
    client: IpAddr,
    listener: SocketAddr,
    host: Option<&'a str>,
    protocol: &'static str,
    bytes_received: usize,
    bytes_sent: usize,
    seconds: f64,
    pool: Option<&'a str>,
    attempts: &'a [Attempt],
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_subject: Option<&'a str>,
}

impl<'a> ConnectionRecord<'a> {
    pub(crate) fn of_refusal(client: &'a TcpClient, refusal: Refusal) -> Self {
        Self {
            client,
            bytes_received: 0,
            bytes_sent: 0,
            duration: Duration::ZERO,
            pool: None,
            attempts: &[],
            cause: Some(refusal.text()),
        }
    }

    pub fn write_line(&self, config: &AccessLogConfig, line: &mut Vec<u8>) {
        match config.format {
            LogFormat::Json => self.write_json(line),
            LogFormat::Combined => self.write_combined(line),
        }
        line.push(b'\n');
    }

    fn write_json(&self, line: &mut Vec<u8>) {
        let json = Json {
            time: Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
            client: self.client.ends.client(),
            listener: self.client.listener,
            host: self.client.server_name.as_deref(),
            protocol: "TCP",
            bytes_received: self.bytes_received,
            bytes_sent: self.bytes_sent,
            seconds: seconds(self.duration),
            pool: self.pool,
            attempts: self.attempts,
            error: self.cause,
            client_subject: self.client.subject.as_deref(),
        };
        let _ = serde_json::to_writer(line, &json);
    }

    /// The status is `000`, since readers of this format expect three digits.
    fn write_combined(&self, line: &mut Vec<u8>) {
        let TcpClient { ends, listener, server_name, subject } = self.client;
        let _ = write!(line, "{} - - [", ends.client());
        write_time(line);
        let _ = write!(line, r#"] "TCP {listener}" 000 {} "-" "-""#, self.bytes_sent);
        write_seconds(line, Some(self.duration));
        write_quoted(line, None);
        write_attempts(line, self.attempts);
        write_quoted(line, self.cause.map(str::as_bytes));
        let _ = write!(line, " bytes_received={}", self.bytes_received);
        for (name, text) in [("host", server_name), ("client_subject", subject)] {
            if let Some(text) = text {
                write_named(line, name, text.as_bytes());
            }
        }
    }
}
