//! `POST /api/v1/cache/purge`.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::Response;
use http::StatusCode;
use http::uri::Authority;
use serde::{Deserialize, Serialize};

use super::api::ApiError;
use super::render::render;
use super::state::Admin;

/// Which stored responses to remove. A key that is left out matches all.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Purge {
    host: Option<String>,
    prefix: Option<String>,
}

/// The answer to a purge.
#[derive(Deserialize, Serialize)]
pub struct PurgeView {
    /// The number of responses that were removed.
    pub purged: u64,
}

pub(super) async fn purge(
    State(admin): State<Arc<Admin>>,
    body: Bytes,
) -> Result<Response, ApiError> {
    let malformed = |why: &dyn std::fmt::Display| {
        let expected = r#"expected {"host": "example.com", "prefix": "/path"}, or one of the two"#;
        ApiError(StatusCode::BAD_REQUEST, format!("{expected}: {why}"))
    };
    let object = serde_json::from_slice::<serde_json::Map<_, _>>(&body);
    let Purge { host, prefix } = object.and_then(Purge::deserialize).map_err(|e| malformed(&e))?;
    let is_host = |host: &str| host.parse::<Authority>().is_ok() && !host.contains(['*', '@']);
    if !host.as_deref().is_none_or(is_host) {
        return Err(malformed(&"`host` is not one host's name"));
    }
    let prefix = prefix.filter(|prefix| !prefix.is_empty()).unwrap_or_else(|| "/".into());
    if !prefix.starts_with('/') {
        return Err(malformed(&"`prefix` must start with /"));
    }
    let cache = admin.shared.cache.clone();
    let purge = move || {
        let purged = cache.purge(host.as_deref(), &prefix);
        // A query may hold a secret.
        let path = prefix.split('?').next();
        tracing::info!(host, path, purged, "cache purged");
        Json(PurgeView { purged })
    };
    Ok(render(purge).await)
}
