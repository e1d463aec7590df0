//! The HTTP client through which the ACME library talks to the CA.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use evenkeel_config::AcmeConfig;
use http::StatusCode;
use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Limited};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use parking_lot::Mutex;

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
}

impl HttpClient for CaClient {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let Self { http: client, last } = self.clone();
        let call = async move {
            *last.lock() = LastAnswer::default();
            let (head, body) = request.into_parts();
            let is_post = head.method == http::Method::POST;
            let request =
                http::Request::from_parts(head, body.collect().await?.to_bytes()).try_into()?;
            let response = client
                .execute(request)
                .await
                .map_err(|error| anyhow!("cannot reach the CA: {}", without_url(error)))?;
            let (parts, body) = http::Response::from(response).into_parts();
            let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
            let body = body.map_err(|error| anyhow!(error))?.to_bytes();
            last.lock().status = Some(parts.status);
            if parts.status.as_u16() >= 400 {
                last.lock().retry_after =
                    parts.headers.get(RETRY_AFTER).and_then(|value| wait_of(value.to_str().ok()?));
                // The library reads a problem only from the answer to a POST, and an outage is often told in HTML.
                let problem =
                    serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
                if !is_post || !problem.is_object() {
                    let detail = problem["detail"].as_str().map(|detail| format!(": {detail}"));
                    bail!("the CA answered {}{}", parts.status, detail.unwrap_or_default());
                }
            }
            anyhow::Ok(BytesResponse { parts, body: Box::new(body) })
        };
        Box::pin(async { call.await.map_err(|error| instant_acme::Error::Other(error.into())) })
    }
}

/// `Retry-After` has seconds or a date.
fn wait_of(value: &str) -> Option<Duration> {
    let until = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - Utc::now()).to_std().ok();
    value.trim().parse().ok().map(Duration::from_secs).or_else(until)
}
