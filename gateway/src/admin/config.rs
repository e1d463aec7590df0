//! `GET /api/v1/config`: the configuration in force, without its secrets.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use chrono::SecondsFormat;
use http::StatusCode;
use http::header::{CACHE_CONTROL, WWW_AUTHENTICATE};
use serde::{Deserialize, Serialize};

use super::access::Permission;
use super::api::ApiError;
use super::render::render;
use super::state::Admin;

#[derive(Serialize, Deserialize)]
pub struct ConfigView<Settings> {
    pub hash: String,
    /// When the gateway started or last reloaded, in RFC 3339.
    pub loaded_at: String,
    /// Why the last reload was refused, until a later one succeeds.
    pub last_error: Option<String>,
    pub config: Settings,
}

/// Unlike other reads, this one needs the token if there is one, since it tells how routes are guarded.
pub(super) async fn show(
    State(admin): State<Arc<Admin>>,
    Extension(permission): Extension<Permission>,
) -> Response {
    let generation = admin.shared.generation().clone();
    if generation.admin_token.is_some() && !matches!(permission, Permission::Granted) {
        let why = "the configuration needs the token of admin.token_file, as `Authorization: Bearer TOKEN`";
        let refusal = ApiError(StatusCode::UNAUTHORIZED, why.into());
        return ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
    }
    let last_error = admin.shared.reload_refusal.lock().clone();
    render(move || {
        let view = ConfigView {
            hash: generation.config_hash(),
            loaded_at: generation.loaded_at.to_rfc3339_opts(SecondsFormat::Millis, true),
            last_error,
            config: generation.config.effective.without_secrets(),
        };
        ([(CACHE_CONTROL, "no-store")], Json(view)).into_response()
    })
    .await
}
