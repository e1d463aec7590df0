//! A new release that turns out bad, for `rollback` to take out.

use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use tokio::net::TcpListener;

/// How long the release works, so that there is time to open the page.
pub const GOOD_FOR: Duration = Duration::from_secs(10);

/// Answers every request at first, and then fails a third of them. Its health check always passes.
pub async fn serve(socket: TcpListener) {
    let start = Instant::now();
    let answer = move || async move {
        if start.elapsed() > GOOD_FOR && rand::random_ratio(1, 3) {
            (StatusCode::INTERNAL_SERVER_ERROR, "the new release has a bug\n")
        } else {
            (StatusCode::OK, "hello from the new release\n")
        }
    };
    let routes = Router::new().route("/healthz", get("ok\n")).fallback(answer);
    let _ = axum::serve(socket, routes).await;
}
