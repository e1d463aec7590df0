//! The status page: its files, and the routes under `/page`.
//!
//! Those routes are the page's own, and change with it. It drains, sets weights and moves splits
//! through `/api/v1`.

mod backend_table;
mod changes;
mod data;
mod files;
mod overview;
mod paging;
mod pool_list;
mod route_table;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use http::StatusCode;
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};

use self::files::FILES;
use super::api::{self, ApiError};
use super::state::Admin;

/// Nothing inline, nothing from elsewhere, no framing, and no way from a string to markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) fn routes() -> Router<Arc<Admin>> {
    let mut routes = Router::new()
        .route("/page/data", get(data::answer))
        .route("/page/algorithm", put(swap_algorithm));
    for &(path, kind, text) in FILES {
        routes = routes.route(path, get(([(CONTENT_TYPE, kind)], text)));
    }
    routes.layer(axum::middleware::map_response(protect))
}

async fn protect(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, response)
}

/// The body is the algorithm's name, as a JSON string.
async fn swap_algorithm(
    State(admin): State<Arc<Admin>>,
    body: Bytes,
) -> Result<Json<serde_json::Value>, ApiError> {
    let Some(write) = admin.algorithm_writer.get() else {
        let why = "only the demo swaps algorithms from the page; edit the file and reload";
        return Err(ApiError(StatusCode::FORBIDDEN, why.into()));
    };
    let algorithm = serde_json::from_slice(&body)
        .map_err(|error| ApiError(StatusCode::BAD_REQUEST, error.to_string()))?;
    write(algorithm).map_err(|error| {
        ApiError(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot edit the demo's file: {error}"))
    })?;
    api::reload(State(admin)).await
}
