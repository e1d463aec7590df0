use axum::response::{IntoResponse, Response};
use http::StatusCode;
use tokio::sync::Semaphore;

/// Runs work that grows with the fleet on a blocking thread, two at a time: however many ask,
/// discovery and health checks keep running and memory stays bounded.
pub(super) async fn render<T: IntoResponse>(work: impl FnOnce() -> T + Send + 'static) -> Response {
    static PERMITS: Semaphore = Semaphore::const_new(2);
    let permit = PERMITS.acquire().await;
    let work = move || {
        let _permit = permit;
        work().into_response()
    };
    let rendered = tokio::task::spawn_blocking(work).await;
    rendered.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
