use std::path::Path;
use std::time::Duration;

use anyhow::{bail, ensure};
use evenkeel_config::Token;
use http::{HeaderMap, StatusCode};

use super::services::{http_client, without_url};

/// How long a registry may take over an answer that it has ready.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// A GET that must be answered with 200 and at most `max_bytes`. No error quotes the URL.
pub struct Fetch<'a> {
    pub url: reqwest::Url,
    pub headers: HeaderMap,
    /// Read each time, so that a rotated token is picked up.
    pub token_file: Option<&'a Path>,
    pub timeout: Duration,
    pub max_bytes: usize,
}

impl Fetch<'_> {
    pub async fn run(self) -> anyhow::Result<(HeaderMap, Vec<u8>)> {
        let client = http_client(&self.url)?;
        self.run_on(client).await
    }

    /// As [`Self::run`], on a client with settings of its own.
    pub async fn run_on(self, client: &reqwest::Client) -> anyhow::Result<(HeaderMap, Vec<u8>)> {
        let mut request = client.get(self.url).headers(self.headers).timeout(self.timeout);
        if let Some(path) = self.token_file {
            // Anyone may read a source's error, and the "path" may be a token that was put in the wrong place.
            let unreadable =
                |_| anyhow::anyhow!("its `token_file` cannot be read, or does not hold one token");
            request = request.bearer_auth(Token::read(path).map_err(unreadable)?.reveal());
        }
        let mut response = request.send().await.map_err(without_url)?;
        let status = response.status();
        if status != StatusCode::OK {
            // Prometheus says there what is wrong with a query.
            let body = response.chunk().await.ok().flatten().unwrap_or_default();
            let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
            let why = answer["error"].as_str().filter(|_| answer["errorType"].is_string());
            let why = why.map(|why| format!(": {:.200}", why.replace(char::is_control, " ")));
            bail!("answered {status}{}", why.unwrap_or_default());
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(without_url)? {
            body.extend_from_slice(&chunk);
            let limit = self.max_bytes >> 20;
            ensure!(body.len() <= self.max_bytes, "the answer exceeds the limit of {limit} MiB");
        }
        Ok((std::mem::take(response.headers_mut()), body))
    }
}
