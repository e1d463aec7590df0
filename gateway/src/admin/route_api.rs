//! The routes under `/api/v1/routes`.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::response::Response;
use evenkeel_policy::{RouteGroup, Shares, Split};
use evenkeel_pool::Change;
use http::StatusCode;
use serde::Deserialize;
use tokio::time::Instant;

use super::api::ApiError;
use super::render::render;
use super::route_views::RouteView;
use super::state::Admin;
use crate::generation::Generation;

type Result<T> = std::result::Result<T, ApiError>;
type Shared = State<Arc<Admin>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patch {
    split: BTreeMap<String, u32>,
}

pub(super) async fn routes(State(admin): Shared) -> Response {
    let generation = admin.shared.generation().clone();
    render(move || Json(RouteView::all(&generation))).await
}

pub(super) async fn route(
    State(admin): Shared,
    Path(name): Path<String>,
) -> Result<Json<RouteView>> {
    let generation = admin.shared.generation();
    Ok(Json(RouteView::of(&generation, find(&generation, &name)?, Instant::now())))
}

pub(super) async fn set_override(
    State(admin): Shared,
    Path(name): Path<String>,
    body: Bytes,
) -> Result<Json<RouteView>> {
    let Patch { split: given } = serde_json::from_slice(&body).map_err(|error| {
        let expected =
            r#"expected whole shares by pool, as in {"split": {"stable": 75, "canary": 25}}"#;
        ApiError(StatusCode::BAD_REQUEST, format!("{expected}: {error}"))
    })?;
    change(admin, &name, |split| split.plan(given)).await
}

pub(super) async fn clear_override(
    State(admin): Shared,
    Path(name): Path<String>,
) -> Result<Json<RouteView>> {
    change(admin, &name, |split| Ok(Shares::of_file(&split.listed))).await
}

/// Puts the shares that `plan` gives in force for a route's split, and then records and saves the change.
async fn change(
    admin: Arc<Admin>,
    name: &str,
    plan: impl FnOnce(&Split) -> std::result::Result<Shares, String>,
) -> Result<Json<RouteView>> {
    let generation = admin.shared.generation().clone();
    let group = find(&generation, name)?;
    let conflict = |why| Err(ApiError(StatusCode::CONFLICT, why));
    let split = match &group.splits[..] {
        [split] => split,
        [] => return conflict(format!("route {name} has no `split`")),
        _ => {
            return conflict(format!(
                "the routes named {name} have different splits; give each a name of its own"
            ));
        }
    };
    let before = split.shares().clone();
    let planned = plan(split)
        .map_err(|why| ApiError(StatusCode::BAD_REQUEST, format!("route {name}: {why}")))?;
    let can_serve =
        |shares| serving_pools(&generation, split, shares).any(|(_, is_usable)| is_usable);
    if !can_serve(&planned) && can_serve(&before) {
        return conflict(format!(
            "route {name}: no pool with a share would have a usable backend, so nothing has changed"
        ));
    }
    split.set(planned);
    let after = split.shares().clone();
    let (from, to) = (split.describe(&before), split.describe(&after));
    let source = if after.is_moved() { "" } else { ", as in the file" };
    let ended = if before.rollbacks.is_empty() { "" } else { "; the rollback has ended" };
    tracing::info!(route = name, %from, %to, "split moved{ended}");
    let detail = format!("{name}: {from} to {to}{source}{ended}");
    admin.shared.journal.note(Change::Split, &detail, Instant::now());
    // In a task of its own, so that the change is saved even if the caller hangs up.
    let saved = tokio::spawn(async move { admin.shared.save_overrides().await });
    let unsaved = saved.await.unwrap_or_else(|error| Some(error.to_string()));
    let warnings: Vec<_> =
        unsaved.into_iter().chain(warnings(&generation, group, split, &before, &after)).collect();
    let warning = (!warnings.is_empty()).then(|| warnings.join("; "));
    Ok(Json(RouteView { warning, ..RouteView::of(&generation, group, Instant::now()) }))
}

/// What the operator may not have meant by these shares.
fn warnings(
    generation: &Generation,
    group: &RouteGroup,
    split: &Split,
    before: &Shares,
    shares: &Shares,
) -> Vec<String> {
    let unusable = serving_pools(generation, split, shares).filter(|(_, is_usable)| !is_usable);
    let mut warnings: Vec<_> =
        unusable.map(|(pool, _)| format!("pool {pool} has no usable backend")).collect();
    let serving = serving_pools(generation, split, shares);
    for rollback in serving.filter_map(|(pool, _)| before.rollback_of(pool)) {
        warnings.push(format!(
            "pool {} had been rolled back, and gets requests again: {rollback}",
            rollback.pool
        ));
    }
    if let Some(to) = group.rollback.as_ref().map(|own| &own.settings.to)
        && serving_pools(generation, split, shares).all(|(pool, _)| pool != to)
    {
        warnings
            .push(format!("{to} gets no requests to compare with, so nothing will be rolled back"));
    }
    warnings
}

/// Each pool that has a share, and whether it has a usable backend.
fn serving_pools<'a>(
    generation: &'a Generation,
    split: &'a Split,
    shares: &'a Shares,
) -> impl Iterator<Item = (&'a str, bool)> {
    let pools = split.listed.iter().zip(&shares.weights).filter(|&(_, &share)| share > 0);
    pools.map(|((name, _), _)| (&**name, generation.has_usable_backend(name)))
}

fn find<'a>(generation: &'a Generation, name: &str) -> Result<&'a RouteGroup> {
    let groups = &generation.policy.router.groups;
    groups.named(name).ok_or_else(|| {
        let with_split = groups.iter().filter(|group| !group.splits.is_empty());
        let names: Vec<_> =
            with_split.filter_map(|group| Some(&*group.name.as_ref()?.0)).take(10).collect();
        let hint = match names.is_empty() {
            true => "a split can be moved once its route has a `name`".into(),
            false => format!("routes with a split: {}", names.join(", ")),
        };
        ApiError(StatusCode::NOT_FOUND, format!("there is no route {name:?}; {hint}"))
    })
}
