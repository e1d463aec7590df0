//! The cache: what it stores and for how long, what it must never share, and how it is operated.

mod collapsing;
mod importing;
mod operating;
mod privacy;
mod responses;
mod stale;

use crate::harness::*;

/// A gateway with one route, which has these keys besides its pool.
async fn start(route: &str, backend: impl std::fmt::Display) -> Gateway {
    Gateway::start(&config(route, backend)).await
}

fn config(route: &str, backend: impl std::fmt::Display) -> String {
    format!("routes: [{{pool: app, {route}}}]\npools:\n  app: {{backends: [{backend}]}}\n")
}

fn with_control(directives: &str) -> Reply {
    Reply::ok().header("Cache-Control", directives)
}

/// A response that has just expired when it arrives, so that no test waits for that.
fn expired(more_directives: &str) -> Reply {
    with_control(&format!("max-age=10{more_directives}")).header("Age", "10")
}

/// The answer's `Cache-Status`, without the cache's name and the time left.
fn cache_status(answer: &Answer) -> String {
    let value = answer.header("cache-status");
    let parameters = value.split("; ").skip(1).filter(|parameter| !parameter.starts_with("ttl="));
    parameters.collect::<Vec<_>>().join("; ")
}

/// Each is a request, and the summary and [`cache_status`] of its answer.
async fn assert_cached(gateway: &Gateway, cases: &[(&str, &str, &str)]) {
    for (request, summary, status) in cases {
        let answer = gateway.ask(request).await;
        assert_eq!(
            [answer.summary().trim_end(), &cache_status(&answer)],
            [*summary, *status],
            "{request}"
        );
    }
}

const STORED: &str = "fwd=miss; stored";
const NOT_STORED: &str = "fwd=miss";
const HIT: &str = "hit";
