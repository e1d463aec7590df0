//! The routes under `/api/v1`.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use evenkeel_config::Address;
use evenkeel_pool::{Override, Pool};
use http::StatusCode;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::gateway_views::GatewayView;
use super::render::render;
use super::state::Admin;
use super::views::{BackendView, ChangeView, ErrorView, PoolView};

type Result<T> = std::result::Result<T, ApiError>;
type Shared = State<Arc<Admin>>;
type BackendPath = Path<(String, String)>;

pub(super) struct ApiError(pub StatusCode, pub String);

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(ErrorView { error: self.1 })).into_response()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patch {
    weight: Option<u16>,
    drain: Option<bool>,
}

fn find_pool(admin: &Admin, name: &str) -> Result<Arc<Pool>> {
    let missing = || ApiError(StatusCode::NOT_FOUND, format!("there is no pool {name:?}"));
    admin.shared.generation().pools.get(name).cloned().ok_or_else(missing)
}

fn find(admin: &Admin, Path((pool, address)): &BackendPath) -> Result<(Arc<Pool>, Address)> {
    let unknown = || {
        let message = format!(
            "{address:?} is not IP:PORT or a listed unix:PATH; a backend goes by its resolved address"
        );
        ApiError(StatusCode::BAD_REQUEST, message)
    };
    Ok((find_pool(admin, pool)?, Address::known(address).ok_or_else(unknown)?))
}

fn no_such_backend(pool: &Pool, address: Address) -> ApiError {
    ApiError(StatusCode::NOT_FOUND, format!("pool {} has no backend {address}", pool.name))
}

pub(super) async fn no_such_route() -> ApiError {
    let routes = "try /, /api/v1/pools, /api/v1/routes, /metrics, /healthz or /readyz";
    ApiError(StatusCode::NOT_FOUND, format!("no such route; {routes}"))
}

pub(super) async fn wrong_method(method: http::Method) -> ApiError {
    ApiError(StatusCode::METHOD_NOT_ALLOWED, format!("this route does not take {method}"))
}

pub(super) async fn gateway(State(admin): Shared) -> Response {
    render(move || Json(GatewayView::of(&admin.shared, &admin.shared.generation()))).await
}

pub(super) async fn pools(State(admin): Shared) -> Response {
    let pools = admin.shared.generation().pools.clone();
    render(move || Json(pools.values().map(|pool| PoolView::of(pool)).collect::<Vec<_>>())).await
}

pub(super) async fn pool(State(admin): Shared, Path(name): Path<String>) -> Result<Response> {
    let pool = find_pool(&admin, &name)?;
    Ok(render(move || Json(PoolView::of(&pool))).await)
}

pub(super) async fn backend(State(admin): Shared, path: BackendPath) -> Result<Json<BackendView>> {
    let (pool, address) = find(&admin, &path)?;
    BackendView::find(&pool, address).map(Json).ok_or_else(|| no_such_backend(&pool, address))
}

pub(super) async fn set_override(
    State(admin): Shared,
    path: BackendPath,
    body: Bytes,
) -> Result<Json<ChangeView>> {
    let malformed = |why: &dyn std::fmt::Display| {
        let expected = r#"expected {"weight": 0 to 65535} or {"drain": true or false}"#;
        ApiError(StatusCode::BAD_REQUEST, format!("{expected}: {why}"))
    };
    let object = serde_json::from_slice::<serde_json::Map<_, _>>(&body);
    let Patch { weight, drain } = object.and_then(Patch::deserialize).map_err(|e| malformed(&e))?;
    if weight.is_none() && drain.is_none() {
        return Err(malformed(&"the body sets neither"));
    }
    change(admin, path, move |set| {
        (set.weight, set.drain) = (weight.or(set.weight), drain.unwrap_or(set.drain));
    })
    .await
}

pub(super) async fn clear_override(
    State(admin): Shared,
    path: BackendPath,
) -> Result<Json<ChangeView>> {
    change(admin, path, |set| *set = Override::default()).await
}

/// A backend that is absent can still have its override changed, but cannot get a new one.
async fn change(
    admin: Arc<Admin>,
    path: BackendPath,
    edit: impl FnOnce(&mut Override),
) -> Result<Json<ChangeView>> {
    let (pool, address) = find(&admin, &path)?;
    if BackendView::find(&pool, address).is_none() && !pool.overrides().contains_key(&address) {
        return Err(no_such_backend(&pool, address));
    }
    admin.shared.overrides.edit(&pool.name, address, edit);
    // In a task of its own, so that the change is saved even if the caller hangs up.
    let saved = tokio::spawn(async move { admin.shared.save_overrides().await });
    pool.settled().await;
    let warning = saved.await.unwrap_or_else(|error| Some(error.to_string()));
    let backend = BackendView::find(&pool, address);
    let Override { weight, drain, .. } = pool.overrides().remove(&address).unwrap_or_default();
    tracing::info!(pool = pool.name, backend = %address, weight, drain, "override changed");
    let is_held = !drain
        && backend.as_ref().and_then(|own| own.overridden).is_some_and(|own| own.is_shared_drain);
    let warning = warning.or(is_held.then(|| "the pool's `overrides` still drain it".into()));
    let is_last = (drain || weight == Some(0)) && !pool.snapshot.load().has_usable_backend();
    let emptied = is_last.then(|| format!("pool {} now has no usable backend", pool.name));
    let warning =
        warning.into_iter().chain(emptied).reduce(|first, next| format!("{first}; {next}"));
    Ok(Json(ChangeView { backend, warning }))
}

pub(super) async fn reload(State(admin): Shared) -> Result<Json<serde_json::Value>> {
    let (request, answer) = oneshot::channel();
    // If nobody takes the request it is dropped, which shows in the answer.
    let _ = admin.reloads.send(request).await;
    match answer.await {
        Ok(Ok(())) => {
            let hash = admin.shared.generation().config_hash();
            Ok(Json(serde_json::json!({"reloaded": true, "hash": hash})))
        }
        Ok(Err(error)) => Err(ApiError(StatusCode::BAD_REQUEST, error)),
        Err(_) => Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, "the gateway is stopping".into())),
    }
}
