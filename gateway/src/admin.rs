//! The admin and metrics listeners.

mod access;
mod api;
mod cache;
pub mod config;
pub mod gateway_views;
mod hosts;
mod page;
mod render;
mod route_api;
pub mod route_search;
pub mod route_views;
mod state;
pub mod views;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{delete, get, post};
use http::StatusCode;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};

pub use self::cache::PurgeView;
use self::hosts::Listener;
use self::render::render;
pub use self::state::{Admin, ReloadRequest};
use crate::shared_state::Readiness;
use crate::telemetry::render_metrics;

const MAX_BODY_BYTES: usize = 16 << 10;

impl Admin {
    /// The routes of the metrics listener. The probes tell nothing, so they answer under any host.
    pub fn metrics_routes(self: &Arc<Self>, is_on_loopback: bool) -> Router {
        let hosts =
            from_fn_with_state((self.clone(), Listener::Metrics, is_on_loopback), hosts::guard);
        Router::new()
            .route("/metrics", get(metrics))
            .route_layer(hosts)
            .merge(probes())
            .with_state(self.clone())
    }

    pub fn all_routes(self: &Arc<Self>, is_on_loopback: bool) -> Router {
        let guard = from_fn_with_state((self.clone(), is_on_loopback), access::guard);
        let hosts =
            from_fn_with_state((self.clone(), Listener::Admin, is_on_loopback), hosts::guard);
        Router::new()
            .route("/api/v1/gateway", get(api::gateway))
            .route("/api/v1/pools", get(api::pools))
            .route("/api/v1/pools/{pool}", get(api::pool))
            .route(
                "/api/v1/pools/{pool}/backends/{address}",
                get(api::backend).patch(api::set_override),
            )
            .route("/api/v1/pools/{pool}/backends/{address}/override", delete(api::clear_override))
            .route("/api/v1/routes", get(route_api::routes))
            .route("/api/v1/routes/{route}", get(route_api::route).patch(route_api::set_override))
            .route("/api/v1/routes/{route}/override", delete(route_api::clear_override))
            .route("/api/v1/config", get(config::show))
            .route("/api/v1/reload", post(api::reload))
            .route("/api/v1/cache/purge", post(cache::purge))
            .merge(page::routes())
            .fallback(api::no_such_route)
            .method_not_allowed_fallback(api::wrong_method)
            .route("/metrics", get(metrics))
            .merge(probes())
            .with_state(self.clone())
            .layer(guard)
            .layer(hosts)
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
    }
}

fn probes() -> Router<Arc<Admin>> {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready))
}

async fn metrics(State(admin): State<Arc<Admin>>) -> Response {
    let format = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    let (generation, shared) = (admin.shared.generation().clone(), admin.shared.clone());
    render(move || {
        match render_metrics(
            &generation,
            &shared.acme,
            &shared.ticket_file,
            &shared.buffers,
            &shared.cache,
            &shared.metrics,
        ) {
            Ok(chunks) => {
                let length = [(CONTENT_LENGTH, chunks.iter().map(String::len).sum::<usize>())];
                let chunks = futures::stream::iter(chunks.into_iter().map(Ok::<_, Infallible>));
                Ok((format, length, Body::from_stream(chunks)))
            }
            Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        }
    })
    .await
}

async fn ready(State(admin): State<Arc<Admin>>) -> (StatusCode, &'static str) {
    match *admin.shared.readiness.lock() {
        Readiness::Ready => (StatusCode::OK, "ready\n"),
        Readiness::Starting => {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for first discovery and health checks\n")
        }
        Readiness::Draining => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
    }
}
