//! One line of the access log. Whatever a client sent stays text within its own field.

use std::borrow::Cow;
use std::io::Write;
use std::net::IpAddr;
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use http::{Method, Version};
use serde::Serialize;

use crate::config::{AccessLogConfig, Address, LogFormat};
use crate::message::{Fields, RequestHead};

/// What the log says of a request's head, which may be gone by the time of the line.
pub struct LoggedRequest {
    method: Method,
    version: Version,
    host: String,
    target: Vec<u8>,
    referer: Option<Vec<u8>>,
    user_agent: Option<Vec<u8>>,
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
        }
    }
}

pub struct AccessRecord<'a> {
    pub client: IpAddr,
    pub request_id: &'a [u8],
    pub request: &'a LoggedRequest,
    pub status: u16,
    pub bytes_received: usize,
    pub bytes_sent: usize,
    pub duration: Duration,
    pub pool: Option<&'a str>,
    pub attempts: &'a [Attempt],
    pub cause: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Attempt {
    pub backend: Address,
    pub status: Option<u16>,
    /// Until the response's head, or the failure.
    pub seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Cow<'static, str>>,
}

#[derive(Serialize)]
struct Json<'a> {
    time: String,
    client: IpAddr,
    request_id: Cow<'a, str>,
    method: &'a str,
    host: &'a str,
    path: Cow<'a, str>,
    protocol: String,
    status: u16,
    bytes_received: usize,
    bytes_sent: usize,
    seconds: f64,
    referer: Option<Cow<'a, str>>,
    user_agent: Option<Cow<'a, str>>,
    pool: Option<&'a str>,
    attempts: &'a [Attempt],
    error: Option<&'a str>,
}

impl<'a> AccessRecord<'a> {
    pub(super) fn line(&self, config: &AccessLogConfig) -> Vec<u8> {
        let shown = |url: &'a [u8]| {
            url.split(|&byte| byte == b'?' && !config.query).next().unwrap_or_default()
        };
        let LoggedRequest { host, target, referer, user_agent, .. } = self.request;
        let (path, referer, user_agent) =
            (shown(target), referer.as_deref().map(shown), user_agent.as_deref());
        let Self { client, status, bytes_sent, .. } = *self;
        let (method, protocol) =
            (self.request.method.as_str(), format!("{:?}", self.request.version));
        let seconds = self.duration.as_micros() as f64 / 1e6;
        let mut line = Vec::with_capacity(512);
        // Writing to memory cannot fail.
        if config.format == LogFormat::Json {
            let json = Json {
                time: Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
                client,
                request_id: String::from_utf8_lossy(self.request_id),
                method,
                host,
                path: String::from_utf8_lossy(path),
                protocol,
                status,
                bytes_received: self.bytes_received,
                bytes_sent,
                seconds,
                referer: referer.map(String::from_utf8_lossy),
                user_agent: user_agent.map(String::from_utf8_lossy),
                pool: self.pool,
                attempts: self.attempts,
                error: self.cause,
            };
            let _ = serde_json::to_writer(&mut line, &json);
        } else {
            let attempts: Vec<_> = self.attempts.iter().map(Attempt::summary).collect();
            let (time, attempts) =
                (Utc::now().format("%d/%b/%Y:%H:%M:%S +0000"), attempts.join(", "));
            let [path, referer, user_agent, id, attempts, cause] = [
                Some(path),
                referer,
                user_agent,
                Some(self.request_id),
                Some(attempts.as_bytes()).filter(|text| !text.is_empty()),
                self.cause.map(str::as_bytes),
            ]
            .map(escaped);
            let _ = write!(
                line,
                "{client} - - [{time}] \"{method} {path} {protocol}\" {status} {bytes_sent} \"{referer}\" \
                 \"{user_agent}\" {seconds:.3} \"{id}\" \"{attempts}\" \"{cause}\""
            );
        }
        line.push(b'\n');
        line
    }
}

impl Attempt {
    fn summary(&self) -> String {
        let status = self.status.map_or("-".into(), |status| status.to_string());
        format!(
            "{} {status} {}",
            self.backend,
            self.seconds.map_or("-".into(), |seconds| format!("{seconds:.3}"))
        )
    }
}

/// As nginx escapes its fields.
fn escaped(text: Option<&[u8]>) -> String {
    let mut escaped = String::new();
    for &byte in text.unwrap_or(b"-") {
        match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => escaped += &format!("\\x{byte:02X}"),
            _ => escaped.push(byte.into()),
        }
    }
    escaped
}
