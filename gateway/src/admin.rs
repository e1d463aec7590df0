//! The admin and metrics listeners.

mod access;
mod api;
mod page;
mod state_file;
pub mod views;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use crate::config::Token;
use crate::pool::{Journal, Overrides, Pools};
use crate::telemetry::{Telemetry, render_metrics};
pub use state_file::StateFile;

const MAX_BODY_BYTES: usize = 16 << 10;
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(2);

/// Asks for a reload, and carries its result back.
pub type ReloadRequest = oneshot::Sender<Result<(), String>>;

#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    Starting,
    Ready,
    Draining,
}

pub struct Admin {
    pub pools: Arc<Pools>,
    pub overrides: Arc<Overrides>,
    pub telemetry: Arc<Telemetry>,
    pub token: ArcSwapOption<Token>,
    pub readiness: Mutex<Readiness>,
    pub reloads: mpsc::Sender<ReloadRequest>,
    pub state_file: Option<StateFile>,
    /// Changes to the gateway as a whole. Each pool has its own.
    pub journal: Journal,
    pub algorithm_writer: OnceLock<page::AlgorithmWriter>,
}

impl Admin {
    /// `/metrics`, `/healthz` and `/readyz`.
    pub fn metrics_routes(self: &Arc<Self>) -> Router {
        Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(ready))
            .with_state(self.clone())
    }

    pub fn all_routes(self: &Arc<Self>, is_on_loopback: bool) -> Router {
        let guard =
            axum::middleware::from_fn_with_state((self.clone(), is_on_loopback), access::guard);
        Router::new()
            .route("/api/v1/pools", get(api::pools))
            .route("/api/v1/pools/{pool}", get(api::pool))
            .route(
                "/api/v1/pools/{pool}/backends/{address}",
                get(api::backend).patch(api::set_override),
            )
            .route("/api/v1/pools/{pool}/backends/{address}/override", delete(api::clear_override))
            .route("/api/v1/reload", post(api::reload))
            .merge(page::routes())
            .fallback(api::no_such_route)
            .method_not_allowed_fallback(api::wrong_method)
            .with_state(self.clone())
            .merge(self.metrics_routes())
            .layer(guard)
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
    }

    /// For ever drops overrides whose backends have long been gone, and retries a failed save.
    pub async fn maintain_overrides(self: Arc<Self>) {
        loop {
            tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            let pools = self.pools.load_full();
            let is_present = |pool: &str, address| {
                pools.get(pool).is_some_and(|pool| pool.snapshot.load().member(address).is_some())
            };
            let has_expired = self.overrides.expire(Instant::now(), is_present);
            if has_expired || self.telemetry.state_file_failing.load(Relaxed) {
                self.save_overrides().await;
            }
        }
    }

    /// Returns why the overrides will not survive a restart although they were meant to.
    pub async fn save_overrides(self: &Arc<Self>) -> Option<String> {
        let admin = self.clone();
        let save =
            move || admin.state_file.as_ref()?.save(&admin.overrides, &admin.telemetry).err();
        tokio::task::spawn_blocking(save).await.unwrap_or_else(|error| Some(error.to_string()))
    }
}

/// Runs work that grows with the fleet on a blocking thread, two at a time: however many ask,
/// discovery and health checks keep running and memory stays bounded.
async fn render<T: IntoResponse>(work: impl FnOnce() -> T + Send + 'static) -> Response {
    static PERMITS: Semaphore = Semaphore::const_new(2);
    let permit = PERMITS.acquire().await;
    let work = move || {
        let _permit = permit;
        work().into_response()
    };
    let rendered = tokio::task::spawn_blocking(work).await;
    rendered.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Response {
    let format = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    render(move || (format, render_metrics(&admin.telemetry, &admin.pools))).await
}

async fn ready(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match *admin.readiness.lock() {
        Readiness::Ready => (StatusCode::OK, "ready\n"),
        Readiness::Starting => {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for first discovery and health checks\n")
        }
        Readiness::Draining => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
    }
}
