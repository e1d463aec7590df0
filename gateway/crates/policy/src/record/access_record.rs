//! One line of the access log. Whatever a client sent stays text within its own field.
//!
//! Writing to memory cannot fail, so the results of writes are ignored.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use evenkeel_config::{AccessLogConfig, Address, LogFormat, Protocol};
use http::{Method, Version};
use serde::{Serialize, Serializer};
use tokio::time::Instant;

use crate::caching::result::CacheResult;
use crate::forward::failure::FailureKind;
use crate::protocol::grpc::GrpcStatus;
use crate::protocol::message::{Fields, RequestHead};
use crate::record::connection_record::ConnectionRecord;
use crate::record::log_values::LogValues;

/// Where lines go. Its methods run on a request's thread, and must not block.
pub trait AccessLog: Send + Sync {
    fn write(&self, record: &AccessRecord<'_>, now: Instant);

    fn write_connection(&self, record: &ConnectionRecord<'_>, now: Instant);
}

/// What the log says of a request's head, which may be gone by the time of the line.
pub struct LoggedRequest {
    pub method: Method,
    pub version: Version,
    pub host: String,
    pub target: Vec<u8>,
    referer: Option<Vec<u8>>,
    pub user_agent: Option<Vec<u8>>,
    /// `None` without `access_log.fields`.
    pub(crate) values: Option<LogValues>,
}

impl LoggedRequest {
    pub fn new(request: &RequestHead<'_, impl Fields + ?Sized>, host: &str, target: &[u8]) -> Self {
        Self {
            method: request.method.clone(),
            version: request.version,
            host: host.into(),
            target: target.into(),
            referer: request.fields.value("referer").map(Vec::from),
            user_agent: request.fields.value("user-agent").map(Vec::from),
            values: None,
        }
    }

    /// The path and the referer, with their queries only if the log is to have those.
    fn urls<'a>(&'a self, config: &AccessLogConfig) -> (&'a [u8], Option<&'a [u8]>) {
        let shown = |url: &'a [u8]| {
            &url[..memchr::memchr(b'?', url).filter(|_| !config.query).unwrap_or(url.len())]
        };
        (shown(&self.target), self.referer.as_deref().map(shown))
    }

    fn protocol(&self) -> &'static str {
        match self.version {
            Version::HTTP_2 => "HTTP/2.0",
            Version::HTTP_11 => "HTTP/1.1",
            _ => "HTTP/1.0",
        }
    }
}

pub struct AccessRecord<'a> {
    pub client: IpAddr,
    pub request_id: &'a [u8],
    pub request: &'a LoggedRequest,
    pub status: u16,
    pub grpc_status: Option<GrpcStatus>,
    /// The request got a 5xx, a gRPC server fault, or a response that its backend cut off.
    pub is_error: bool,
    pub bytes_received: usize,
    pub bytes_sent: usize,
    pub duration: Duration,
    pub route: Option<&'a str>,
    pub pool: Option<&'a str>,
    pub attempts: &'a [Attempt],
    pub cause: Option<&'a str>,
    pub cache: Option<CacheResult>,
    pub client_subject: Option<&'a str>,
    pub trace_id: Option<u128>,
    /// The names and texts of `access_log.fields`. The names need no escaping.
    pub fields: &'a [(&'a str, Vec<u8>)],
}

#[derive(Serialize)]
pub struct Attempt {
    pub backend: Address,
    #[serde(skip)]
    pub started: Instant,
    #[serde(skip)]
    pub is_secure: bool,
    #[serde(skip)]
    pub protocol: Protocol,
    #[serde(skip)]
    pub failure: Option<FailureKind>,
    pub status: Option<u16>,
    /// Until the response's head, or the failure.
    #[serde(rename = "seconds", serialize_with = "as_seconds")]
    pub duration: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Cow<'static, str>>,
}

pub(super) fn seconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e6
}

fn as_seconds<S: Serializer>(duration: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    duration.map(seconds).serialize(to)
}

#[derive(Serialize)]
struct Json<'a> {
    time: String,
    client: IpAddr,
    request_id: Cow<'a, str>,
    method: &'a str,
    host: &'a str,
    path: Cow<'a, str>,
    protocol: &'a str,
    status: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    grpc_status: Option<&'static str>,
    bytes_received: usize,
    bytes_sent: usize,
    seconds: f64,
    referer: Option<Cow<'a, str>>,
    user_agent: Option<Cow<'a, str>>,
    route: Option<&'a str>,
    pool: Option<&'a str>,
    attempts: &'a [Attempt],
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client_subject: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace_id: Option<String>,
}

impl AccessRecord<'_> {
    pub fn write_line(&self, config: &AccessLogConfig, line: &mut Vec<u8>) {
        match config.format {
            LogFormat::Json => self.write_json(config, line),
            LogFormat::Combined => self.write_combined(config, line),
        }
        line.push(b'\n');
    }

    fn write_json(&self, config: &AccessLogConfig, line: &mut Vec<u8>) {
        let (request, (path, referer)) = (self.request, self.request.urls(config));
        let json = Json {
            time: Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
            client: self.client,
            request_id: String::from_utf8_lossy(self.request_id),
            method: request.method.as_str(),
            host: &request.host,
            path: String::from_utf8_lossy(path),
            protocol: request.protocol(),
            status: self.status,
            grpc_status: self.grpc_status.map(GrpcStatus::name),
            bytes_received: self.bytes_received,
            bytes_sent: self.bytes_sent,
            seconds: seconds(self.duration),
            referer: referer.map(String::from_utf8_lossy),
            user_agent: request.user_agent.as_deref().map(String::from_utf8_lossy),
            route: self.route,
            pool: self.pool,
            attempts: self.attempts,
            error: self.cause,
            cache: self.cache.map(CacheResult::name),
            client_subject: self.client_subject,
            trace_id: self.trace_id.map(|id| format!("{id:032x}")),
        };
        let _ = serde_json::to_writer(&mut *line, &json);
        for (name, text) in self.fields {
            // The field goes before the object's closing brace.
            line.pop();
            let _ = write!(line, ",\"{name}\":");
            let text = (!text.is_empty()).then(|| String::from_utf8_lossy(text));
            let _ = serde_json::to_writer(&mut *line, &text);
            line.push(b'}');
        }
    }

    fn write_combined(&self, config: &AccessLogConfig, line: &mut Vec<u8>) {
        let (request, (path, referer)) = (self.request, self.request.urls(config));
        let _ = write!(line, "{} - - [", self.client);
        write_time(line);
        let _ = write!(line, "] \"{} ", request.method);
        write_escaped(line, path);
        let _ = write!(line, " {}\" {} {}", request.protocol(), self.status, self.bytes_sent);
        write_quoted(line, referer);
        write_quoted(line, request.user_agent.as_deref());
        write_seconds(line, Some(self.duration));
        write_quoted(line, Some(self.request_id));
        write_attempts(line, self.attempts);
        write_quoted(line, self.cause.map(str::as_bytes));
        self.route.iter().for_each(|name| write_quoted(line, Some(name.as_bytes())));
        if let Some(result) = self.cache {
            let _ = write!(line, " cache={}", result.name());
        }
        self.trace_id.iter().for_each(|id| drop(write!(line, " trace_id={id:032x}")));
        if let Some(subject) = self.client_subject {
            write_named(line, "client_subject", subject.as_bytes());
        }
        if let Some(status) = self.grpc_status {
            let _ = write!(line, " grpc_status={}", status.name());
        }
        for (name, text) in self.fields {
            write_named(line, name, if text.is_empty() { b"-" } else { text });
        }
    }
}

/// Appends a space and the attempts, in quotes.
pub(super) fn write_attempts(line: &mut Vec<u8>, all: &[Attempt]) {
    let mut attempts = Vec::with_capacity(64);
    for Attempt { backend, status, duration, .. } in all {
        let separator = if attempts.is_empty() { "" } else { ", " };
        let _ = match status {
            Some(status) => write!(attempts, "{separator}{backend} {status}"),
            None => write!(attempts, "{separator}{backend} -"),
        };
        write_seconds(&mut attempts, *duration);
    }
    write_quoted(line, Some(&attempts[..]).filter(|text| !text.is_empty()));
}

/// Appends the present time, which is formatted only once a second.
pub(super) fn write_time(line: &mut Vec<u8>) {
    thread_local! {
        static LATEST: RefCell<(i64, String)> = const { RefCell::new((i64::MIN, String::new())) };
    }
    let now = Utc::now();
    LATEST.with_borrow_mut(|(second, text)| {
        if std::mem::replace(second, now.timestamp()) != *second {
            *text = now.format("%d/%b/%Y:%H:%M:%S +0000").to_string();
        }
        line.extend_from_slice(text.as_bytes());
    });
}

/// After a space, and to the nearest millisecond.
pub(super) fn write_seconds(line: &mut Vec<u8>, duration: Option<Duration>) {
    let _ = match duration.map(|duration| (duration.as_micros() as u64 + 500) / 1_000) {
        Some(millis) => write!(line, " {}.{:03}", millis / 1_000, millis % 1_000),
        None => write!(line, " -"),
    };
}

/// After a space.
pub(super) fn write_quoted(line: &mut Vec<u8>, text: Option<&[u8]>) {
    line.extend_from_slice(b" \"");
    write_escaped(line, text.unwrap_or(b"-"));
    line.push(b'"');
}

/// Appends a space and `name="text"`.
pub(super) fn write_named(line: &mut Vec<u8>, name: &str, text: &[u8]) {
    let _ = write!(line, " {name}=\"");
    write_escaped(line, text);
    line.push(b'"');
}

/// As nginx escapes its fields.
fn write_escaped(line: &mut Vec<u8>, mut text: &[u8]) {
    let needs_escape = |byte: &u8| matches!(byte, b'"' | b'\\' | ..b' ' | 0x7f..);
    while let Some(at) = text.iter().position(needs_escape) {
        line.extend_from_slice(&text[..at]);
        let _ = write!(line, "\\x{:02X}", text[at]);
        text = &text[at + 1..];
    }
    line.extend_from_slice(text);
}
