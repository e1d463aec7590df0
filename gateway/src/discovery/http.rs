//! A list polled over HTTP, as in Prometheus's http_sd.

use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use evenkeel_config::{
    Entry, HttpSource, ListFormat, MAX_DOCUMENT_BYTES, Syntax, parse_backend_list,
};
use http::{HeaderMap, HeaderValue};

use super::feed::{Feed, jittered};
use crate::upstream::fetch::{Fetch, TIMEOUT};

pub(super) struct HttpFeed {
    source: HttpSource,
    has_overrides: bool,
    wait: Duration,
    last_good: Option<Vec<u8>>,
}

impl HttpFeed {
    pub fn new(source: HttpSource, has_overrides: bool) -> Self {
        Self { source, has_overrides, wait: Duration::ZERO, last_good: None }
    }
}

#[async_trait]
impl Feed for HttpFeed {
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let source = &self.source;
        tokio::time::sleep(std::mem::replace(&mut self.wait, jittered(source.interval))).await;
        let mut headers = HeaderMap::new();
        headers.insert("accept", HeaderValue::from_static("application/json, application/yaml"));
        headers.insert(
            "x-prometheus-refresh-interval-seconds",
            source.interval.as_secs().max(1).into(),
        );
        let fetch = Fetch {
            url: source.url.with_path(&[]),
            headers,
            token_file: source.token_file.as_deref(),
            timeout: TIMEOUT,
            max_bytes: MAX_DOCUMENT_BYTES,
        };
        let (headers, body) = fetch.run().await?;
        if self.last_good.as_ref() == Some(&body) {
            return Ok(None);
        }
        let is_json = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/json");
        let syntax = if headers.get("content-type").is_some_and(is_json) {
            Syntax::Json
        } else {
            Syntax::Yaml
        };
        let format = ListFormat { port: source.port, has_overrides: self.has_overrides };
        let (entries, body) =
            tokio::task::spawn_blocking(move || (parse_backend_list(&body, syntax, format), body))
                .await?;
        let entries = entries.context("the answer")?;
        self.last_good = Some(body);
        Ok(Some(entries))
    }
}
