//! Posting a batch of spans to a collector, with the retries of OTLP over HTTP
//! (<https://opentelemetry.io/docs/specs/otlp/#otlphttp>).

use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use bytes::Bytes;
use evenkeel_config::{Token, TracingConfig};
use evenkeel_policy::message::decimal;
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use tokio::time::{Instant, sleep_until};

use crate::upstream::{client_builder, client_for_scheme, without_url};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TRIES: u32 = 5;
/// The longest pause after a batch's first try. It doubles with each further try.
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// A longer `Retry-After` is cut to this, so that one wrong answer cannot end tracing.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);

/// The client of one collector.
pub struct Collector {
    config: TracingConfig,
    url: reqwest::Url,
    /// Built at the first try, and again at the next if the system's CAs could not be read.
    client: Option<reqwest::Client>,
    /// The last token that `token_file` held. It serves while the file is being replaced.
    token: Option<Token>,
    /// No try is made before this, not even for the next batch.
    resumes_at: Instant,
}

/// Why one try has failed.
struct FailedTry {
    error: anyhow::Error,
    may_retry: bool,
    retry_after: Option<Duration>,
}

impl From<anyhow::Error> for FailedTry {
    /// A try that got no answer may be repeated.
    fn from(error: anyhow::Error) -> Self {
        Self { error, may_retry: true, retry_after: None }
    }
}

impl Collector {
    pub fn new(config: TracingConfig) -> Self {
        let is_whole = config.endpoint.with_path(&[]).path().ends_with("/v1/traces");
        let url = config.endpoint.with_path(if is_whole { &[] } else { &["v1", "traces"] });
        Self { config, url, client: None, token: None, resumes_at: Instant::now() }
    }

    /// Posts an encoded export request, up to [`MAX_TRIES`] times. Returns how many spans the collector rejected.
    pub async fn export(&mut self, body: Bytes) -> anyhow::Result<u64> {
        let mut tries = 0;
        loop {
            sleep_until(self.resumes_at).await;
            let failed = match self.post(body.clone()).await {
                Ok(rejected) => return Ok(rejected),
                Err(failed) if failed.may_retry => failed,
                Err(failed) => return Err(failed.error),
            };
            // The jitter keeps a fleet's gateways from coming back together.
            let backoff = (FIRST_BACKOFF * (1 << tries)).mul_f64(rand::random_range(0.5..=1.0));
            self.resumes_at = Instant::now() + backoff.max(failed.retry_after.unwrap_or_default());
            tries += 1;
            if tries == MAX_TRIES {
                return Err(failed.error);
            }
        }
    }

    async fn post(&mut self, body: Bytes) -> Result<u64, FailedTry> {
        let request = self.client()?.post(self.url.clone()).headers(self.headers()?);
        let mut response = request.timeout(TIMEOUT).body(body).send().await.map_err(without_url)?;
        let status = response.status();
        if !status.is_success() {
            let retry_after = response.headers().get(RETRY_AFTER);
            return Err(FailedTry {
                error: anyhow!("answered {status}"),
                may_retry: matches!(status.as_u16(), 429 | 502..=504),
                retry_after: retry_after.and_then(|value| pause_of(value, SystemTime::now())),
            });
        }
        let body = response.chunk().await.ok().flatten().unwrap_or_default();
        let partial = ExportTraceServiceResponse::decode(body).unwrap_or_default().partial_success;
        Ok(partial.map_or(0, |partial| partial.rejected_spans.max(0) as u64))
    }

    /// The client follows no redirect, which would take the secrets in `headers` to another host.
    fn client(&mut self) -> anyhow::Result<reqwest::Client> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let builder = client_builder().redirect(reqwest::redirect::Policy::none());
        Ok(self.client.insert(client_for_scheme(builder, &self.url)?).clone())
    }

    /// Reads the token's file each time, so that a rotated token is taken up.
    fn headers(&mut self) -> anyhow::Result<HeaderMap> {
        let own = self.config.headers.iter();
        let mut headers: HeaderMap =
            own.map(|(name, value)| (name.1.clone(), value.0.clone())).collect();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        match self.config.token_file.as_deref().map(Token::read) {
            Some(Ok(token)) => self.token = Some(token),
            Some(Err(error)) if self.token.is_none() => return Err(error.into()),
            Some(Err(_)) | None => {}
        }
        if let Some(token) = &self.token {
            let mut value = HeaderValue::try_from(format!("Bearer {}", token.reveal()))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        Ok(headers)
    }
}

/// The pause that a `Retry-After` asks for, in seconds or as a date.
fn pause_of(retry_after: &HeaderValue, now: SystemTime) -> Option<Duration> {
    let until_date =
        || httpdate::parse_http_date(retry_after.to_str().ok()?).ok()?.duration_since(now).ok();
    let pause = decimal(retry_after.as_bytes()).map(Duration::from_secs).or_else(until_date)?;
    Some(pause.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(10);
        for (value, seconds) in [
            ("7", Some(7)),
            ("18446744073709551615", Some(60)),
            ("Thu, 01 Jan 1970 00:00:30 GMT", Some(20)),
            ("Thu, 01 Jan 1970 00:00:05 GMT", None),
            ("soon", None),
        ] {
            let pause = pause_of(&HeaderValue::from_static(value), now);
            assert_eq!(pause, seconds.map(Duration::from_secs), "{value}");
        }
    }
}
