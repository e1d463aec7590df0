//! The tasks that keep key sources up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{KeyLocation, MAX_KEY_SET_BYTES, read_document};
use evenkeel_policy::{KeySource, Router};
use futures::future::join_all;
use http::header::ACCEPT;
use http::{HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout};

use crate::upstream::fetch::{Fetch, TIMEOUT};
use crate::upstream::{client_builder, client_for_scheme};

/// The least time between two reads of a URL, however many tokens name unknown keys.
const URL_PAUSE: Duration = Duration::from_secs(1);
const FILE_PAUSE: Duration = Duration::from_millis(50);
/// The longest time until a failed read is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// How long a reload or an upgrade waits for its first reads.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 3;

/// A task for each key source of one generation. Each reads at once, and all stop when this is dropped.
#[derive(Default)]
pub struct KeyReaders {
    _tasks: JoinSet<()>,
    /// The sources that were not failing when the tasks started, with that time.
    awaited: Vec<(Arc<KeySource>, Instant)>,
}

impl KeyReaders {
    /// A source that several routes share is read as often as any of them asks.
    pub fn start(router: &Router) -> Self {
        let mut intervals = BTreeMap::new();
        for jwt in router.config.routes.iter().filter_map(|route| route.jwt.as_deref()) {
            let interval = intervals.entry(jwt.jwks.id()).or_insert(Duration::MAX);
            *interval = jwt.refresh_interval().min(*interval);
        }
        let (mut tasks, mut awaited) = (JoinSet::new(), Vec::new());
        for (id, interval) in intervals {
            let Some(source) = router.key_sources.get(&id) else { continue };
            if source.problem().is_none() {
                awaited.push((source.clone(), Instant::now()));
            }
            tasks.spawn(keep_reading(source.clone(), interval));
        }
        Self { _tasks: tasks, awaited }
    }

    /// Waits until the first reads have ended, or until the time for that is up. A source that was already
    /// failing is not waited for, so that an outage does not slow every reload.
    pub async fn first_reads(&self) {
        let reads = self.awaited.iter().map(|(source, since)| source.until_read(*since));
        let _ = timeout(FIRST_READ_TIMEOUT, join_all(reads.collect::<Vec<_>>())).await;
    }
}

/// Reads `source` every `interval`, and sooner if a request waits for a key or the last read failed.
async fn keep_reading(source: Arc<KeySource>, interval: Duration) {
    let pause = match source.location {
        KeyLocation::Url(_) => URL_PAUSE,
        KeyLocation::File(_) => FILE_PAUSE,
    };
    let mut client = None;
    loop {
        let started = Instant::now();
        let document = read(&source.location, &mut client).await;
        record_and_log(&source, started, document.map_err(|error| format!("{error:#}")));
        let next = if source.problem().is_some() { interval.min(RETRY_INTERVAL) } else { interval };
        sleep(pause).await;
        let _ = timeout(next.saturating_sub(pause), source.until_wanted()).await;
    }
}

/// `client` is made for the first read of a URL. If the system's CAs cannot be read, the next read tries again.
async fn read(
    location: &KeyLocation,
    client: &mut Option<reqwest::Client>,
) -> anyhow::Result<Vec<u8>> {
    let url = match location {
        KeyLocation::Url(url) => url.with_path(&[]),
        KeyLocation::File(path) => {
            let path = path.clone();
            return Ok(spawn_blocking(move || read_document(&path)).await??);
        }
    };
    let client = match client {
        Some(client) => client,
        None => client.insert(client_for(&url)?),
    };
    let types = HeaderValue::from_static("application/jwk-set+json, application/json");
    let headers = HeaderMap::from_iter([(ACCEPT, types)]);
    let fetch =
        Fetch { url, headers, token_file: None, timeout: TIMEOUT, max_bytes: MAX_KEY_SET_BYTES };
    Ok(fetch.run_on(client).await?.1)
}

/// The client follows redirects only within the origin of `url`, so keys never come over plain HTTP, or from
/// another host, unless the configuration says so.
fn client_for(url: &reqwest::Url) -> anyhow::Result<reqwest::Client> {
    let origin = url.origin();
    let redirects = Policy::custom(move |attempt| {
        if attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    client_for_scheme(client_builder().redirect(redirects), url)
}

/// Only changes are logged, so a long outage takes one line.
fn record_and_log(source: &KeySource, started: Instant, document: Result<Vec<u8>, String>) {
    let (old_problem, old_document) = (source.problem(), source.document());
    source.record_read(started, document);
    let (jwks, keys) = (source.location.to_string(), source.usable_keys());
    match source.problem() {
        Some(problem) if Some(&problem) == old_problem.as_ref() => {}
        Some(problem) if keys > 0 => {
            tracing::warn!(jwks, "the key set is failing, and the old keys stay in use: {problem}");
        }
        Some(problem) => {
            tracing::error!(jwks, "the key set is failing, so no token can pass: {problem}")
        }
        None if old_problem.is_some() || source.document() != old_document => {
            let skipped = source.skipped_keys();
            let first = skipped.first().map(|why| format!("; the first that is skipped {why}"));
            tracing::info!(
                jwks,
                keys,
                skipped = skipped.len(),
                "read the key set{}",
                first.unwrap_or_default()
            );
        }
        None => {}
    }
}
