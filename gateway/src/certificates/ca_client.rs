//! The HTTP client through which the ACME library talks to the CA.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use http::header::RETRY_AFTER;
use http_body_util::{BodyExt, Limited};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use parking_lot::Mutex;

use crate::upstream::without_url;

const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(7 * 86_400);

/// What the CA's last refusal asked for. The library does not pass that on.
pub type RetryAfter = Arc<Mutex<Option<Duration>>>;

pub struct Client(pub reqwest::Client, pub RetryAfter);

impl HttpClient for Client {
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        let (client, retry_after) = (self.0.clone(), self.1.clone());
        let call = async move {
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
            if parts.status.as_u16() >= 400 {
                *retry_after.lock() =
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
    Some(value.trim().parse().ok().map(Duration::from_secs).or_else(until)?.min(MAX_RETRY_AFTER))
}
