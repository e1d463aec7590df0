//! The HTTP client through which the ACME library talks to the CA.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use evenkeel_config::AcmeConfig;
use http::header::{DATE, RETRY_AFTER, USER_AGENT};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Limited};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::backoff::MAX_WAIT;
use crate::upstream::{client_builder, without_url};

const MAX_ANSWER_BYTES: usize = 1 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What the latest call to the CA came to. The library does not pass that on.
#[derive(Clone, Copy, Default)]
pub struct LastAnswer {
    /// `None` if there was no whole answer.
    pub status: Option<StatusCode>,
    /// The wait that a refusal asked for.
    pub retry_after: Option<Duration>,
}

#[derive(Clone)]
pub struct CaClient {
    http: reqwest::Client,
    last: Arc<Mutex<LastAnswer>>,
}

impl CaClient {
    /// The client keeps `last` current.
    pub fn new(settings: &AcmeConfig, last: Arc<Mutex<LastAnswer>>) -> anyhow::Result<Self> {
        let mut builder = client_builder().connect_timeout(CALL_TIMEOUT).timeout(CALL_TIMEOUT);
        if !settings.roots.is_empty() {
            let roots = settings.roots.iter().map(|der| reqwest::Certificate::from_der(der));
            builder = builder.tls_certs_only(roots.collect::<Result<Vec<_>, _>>()?);
        }
        Ok(Self { http: builder.build()?, last })
    }

    /// Gives the JSON at `url`, and the answer's `Retry-After`.
    pub async fn get<T: DeserializeOwned>(
        &self,
        url: &str,
    ) -> anyhow::Result<(T, Option<Duration>)> {
        let agent = concat!("evenkeel/", env!("CARGO_PKG_VERSION"));
        let request = http::Request::get(url).header(USER_AGENT, agent).body(Bytes::new())?;
        let (parts, body) = self.call(request).await?;
        let value = serde_json::from_slice(&body).context("the CA's answer is unusable")?;
        Ok((value, retry_after(&parts.headers)))
    }

    async fn call(&self, request: http::Request<Bytes>) -> anyhow::Result<(Parts, Bytes)> {
        *self.last.lock() = LastAnswer::default();
        let is_post = request.method() == http::Method::POST;
        let response = (self.http.execute(request.try_into()?).await)
            .map_err(|error| anyhow!("cannot reach the CA: {}", without_url(error)))?;
        let (mut parts, body) = http::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|error| anyhow!(error))?.to_bytes();
        self.last.lock().status = Some(parts.status);
        // The library would go by this machine's clock, and would panic on a huge number.
        let wait = retry_after(&parts.headers);
        parts.headers.remove(RETRY_AFTER);
        parts.headers.extend(wait.map(|wait| (RETRY_AFTER, HeaderValue::from(wait.as_secs()))));
        if parts.status.as_u16() >= 400 {
            self.last.lock().retry_after = wait;
            // The library reads a problem only from the answer to a POST, and an outage is often told in HTML.
            let problem = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
            if !is_post || !problem.is_object() {
                let detail = problem["detail"].as_str().map(|detail| format!(": {detail}"));
                bail!("the CA answered {}{}", parts.status, detail.unwrap_or_default());
            }
        }
        Ok((parts, body))
    }
}

impl HttpClient for CaClient {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let client = self.clone();
        let call = async move {
            let (head, body) = request.into_parts();
            let request = http::Request::from_parts(head, body.collect().await?.to_bytes());
            let (parts, body) = client.call(request).await?;
            anyhow::Ok(BytesResponse { parts, body: Box::new(body) })
        };
        Box::pin(async { call.await.map_err(|error| instant_acme::Error::Other(error.into())) })
    }
}

/// `Retry-After` has seconds or a date. A date is by the CA's clock, which `Date` gives.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| Some(DateTime::parse_from_rfc2822(text(name)?).ok()?.to_utc());
    let wait = match text(RETRY_AFTER)?.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            (date(RETRY_AFTER)? - date(DATE).unwrap_or_else(Utc::now)).to_std().unwrap_or_default()
        }
    };
    Some(wait.min(MAX_WAIT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_goes_by_the_cas_clock_and_is_bounded() {
        for (value, seconds) in [
            ("120", Some(120)),
            ("Mon, 01 Jan 2001 01:00:00 GMT", Some(3_600)),
            ("Sun, 31 Dec 2000 00:00:00 GMT", Some(0)),
            ("18446744073709551615", Some(MAX_WAIT.as_secs())),
            ("soon", None),
        ] {
            let fields = [(DATE, "Mon, 01 Jan 2001 00:00:00 GMT"), (RETRY_AFTER, value)];
            let headers = fields.map(|(name, text)| (name, HeaderValue::from_static(text)));
            let wait = retry_after(&HeaderMap::from_iter(headers));
            assert_eq!(wait, seconds.map(Duration::from_secs), "{value}");
        }
    }
}
