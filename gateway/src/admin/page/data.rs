//! `GET /page/data`: all that the page shows, in an answer whose size does not grow with the fleet
//! or the routes.
//!
//! `web/types.js` describes the same JSON.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use axum::{Extension, Json};
use clap::ValueEnum;
use evenkeel_config::{Address, Algorithm};
use evenkeel_pool::Pool;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::backend_table::{BackendTable, Order, Row, Search, Spread};
use super::changes::{self, ChangeLine};
use super::files::EDITION;
use super::overview::Overview;
use super::paging::Page;
use super::pool_list::{PoolList, Summary};
use super::route_table::{Rollbacks, RouteOrder, RouteTable};
use crate::admin::access::Permission;
use crate::admin::api::ApiError;
use crate::admin::gateway_views::{self, GatewayView};
use crate::admin::render::render;
use crate::admin::route_search::RouteSearch;
use crate::admin::route_views::RouteView;
use crate::admin::state::Admin;
use crate::admin::views::absent_overrides;

const PAGE_SIZE: usize = 50;
const MAX_SEARCH_CHARS: usize = 200;
/// Those in the charts, and the one that a dialog is about.
const MAX_WATCHED: usize = 9;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PageQuery {
    /// `None` asks for the overview.
    pool: Option<String>,
    pool_search: String,
    search: String,
    sort: Order,
    reverse: bool,
    page: usize,
    /// Backends to give whether or not they are among the rows, one a line.
    watch: String,
    route_search: String,
    route_sort: RouteOrder,
    route_reverse: bool,
    route_page: usize,
}

#[derive(Serialize)]
struct Data {
    edition: &'static str,
    /// Milliseconds since 1970.
    now: i64,
    permission: Permission,
    warnings: Vec<String>,
    /// Those that the page may swap to; none outside the demo.
    algorithms: Vec<&'static str>,
    rollbacks: Rollbacks,
    pools: PoolList,
    /// Set if no pool was asked for.
    overview: Option<Overview>,
    /// Set if a pool was asked for, and exists.
    pool: Option<Detail>,
    changes: Vec<ChangeLine>,
}

#[derive(Serialize)]
struct Detail {
    summary: Summary,
    qps: Option<Spread>,
    cpu: Option<Spread>,
    latency: Option<Spread>,
    #[serde(flatten)]
    backends: Page<Row>,
    watched: Vec<Row>,
    /// The first few backends that are absent, and have an override.
    absent: Vec<Address>,
}

pub(super) async fn answer(
    State(admin): State<Arc<Admin>>,
    Extension(permission): Extension<Permission>,
    query: Result<Query<PageQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let refuse = |why| ApiError(StatusCode::BAD_REQUEST, why);
    let Query(query) = query.map_err(|rejection| refuse(rejection.body_text()))?;
    let searches = [&query.search, &query.pool_search, &query.route_search];
    if searches.iter().any(|search| search.chars().count() > MAX_SEARCH_CHARS) {
        return Err(refuse(format!("a search is at most {MAX_SEARCH_CHARS} characters")));
    }
    if query.watch.lines().count() > MAX_WATCHED {
        return Err(refuse(format!("at most {MAX_WATCHED} backends can be watched")));
    }
    Ok(render(move || Json(Data::of(&admin, permission, &query))).await)
}

impl Data {
    fn of(admin: &Admin, permission: Permission, query: &PageQuery) -> Self {
        let (shared, generation) = (&admin.shared, admin.shared.generation());
        let (pools, routes) = (&generation.pools, RouteView::all(&generation));
        let route_table = RouteTable { routes: &routes, pools };
        let overview = query.pool.is_none().then(|| {
            let search = RouteSearch::new(&query.route_search);
            let page =
                route_table.page(&search, query.route_sort, query.route_reverse, query.route_page);
            Overview::of(GatewayView::of(shared, &generation), &routes, page)
        });
        let chosen = query.pool.as_ref().and_then(|name| pools.get(name));
        let offered = admin.algorithm_writer.get().map_or(&[][..], |_| Algorithm::value_variants());
        Self {
            edition: &EDITION,
            permission,
            warnings: gateway_views::warnings(shared),
            algorithms: offered.iter().map(|algorithm| algorithm.name()).collect(),
            rollbacks: route_table.rollbacks(),
            pools: PoolList::of(pools, &query.pool_search),
            overview,
            pool: chosen.map(|pool| Detail::of(pool, query)),
            changes: match chosen {
                Some(pool) => changes::of_pool(&shared.journal, pool),
                None => changes::of_all(&shared.journal, pools),
            },
            now: chrono::Utc::now().timestamp_millis(),
        }
    }
}

impl Detail {
    fn of(pool: &Pool, query: &PageQuery) -> Self {
        let snapshot = pool.snapshot.load_full();
        let backend_table = BackendTable::of(&snapshot, Instant::now());
        let found = backend_table.find(&Search::new(&query.search));
        let watched = query.watch.lines().filter_map(Address::known);
        Self {
            summary: Summary::of(pool),
            qps: backend_table.spread(|reading| Some(reading.qps)),
            cpu: backend_table.spread(|reading| reading.cpu),
            latency: backend_table.spread(|reading| reading.latency),
            backends: Page::new(found.len(), query.page, PAGE_SIZE, |range| {
                backend_table.rows(found, query.sort, query.reverse, range)
            }),
            absent: absent_overrides(pool, &snapshot).take(MAX_WATCHED).collect(),
            watched: watched.filter_map(|address| backend_table.row_of(address)).collect(),
        }
    }
}
