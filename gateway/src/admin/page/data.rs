//! `GET /page/data`: all that the page shows, in an answer whose size does not grow with the fleet.
//!
//! `web/types.js` describes the same JSON.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::Response;
use axum::{Extension, Json};
use clap::ValueEnum;
use evenkeel_config::{Address, Algorithm};
use evenkeel_pool::{Change, Example, Line, Pool};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::backend_table::{BackendTable, Order, Row, Search, Spread};
use super::files::EDITION;
use super::pool_list::{Overview, Summary};
use crate::admin::access::Permission;
use crate::admin::api::ApiError;
use crate::admin::render::render;
use crate::admin::state::Admin;
use crate::admin::views::absent_overrides;
use crate::shared_state::Readiness;

const PAGE_SIZE: usize = 50;
const MAX_SEARCH_CHARS: usize = 200;
/// Those in the charts, and the one that a dialog is about.
const MAX_WATCHED: usize = 9;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct PageQuery {
    /// By default the worst.
    pool: Option<String>,
    pool_search: String,
    search: String,
    sort: Order,
    reverse: bool,
    page: usize,
    /// Backends to give whether or not they are among the rows, one a line.
    watch: String,
}

#[derive(Serialize)]
struct Data {
    edition: &'static str,
    /// Milliseconds since 1970.
    now: i64,
    readiness: Readiness,
    permission: Permission,
    is_state_file_failing: bool,
    certificate_warnings: Vec<String>,
    key_warnings: Vec<String>,
    /// Those that the page may swap to; none outside the demo.
    algorithms: Vec<&'static str>,
    overview: Overview,
    /// `None` if there is no such pool.
    pool: Option<Detail>,
    /// The gateway's and the pool's, newest first.
    changes: Vec<ChangeLine>,
}

#[derive(Serialize)]
struct Detail {
    summary: Summary,
    qps: Option<Spread>,
    cpu: Option<Spread>,
    matches: usize,
    /// The one asked for, or else the last.
    page: usize,
    page_size: usize,
    rows: Vec<Row>,
    watched: Vec<Row>,
    /// The first few backends that are absent, and have an override.
    absent: Vec<Address>,
}

#[derive(Serialize)]
struct ChangeLine {
    change: Change,
    first_ms_ago: u64,
    last_ms_ago: u64,
    count: u64,
    examples: Vec<Example>,
    has_more: bool,
}

pub(super) async fn answer(
    State(admin): State<Arc<Admin>>,
    Extension(permission): Extension<Permission>,
    query: Result<Query<PageQuery>, QueryRejection>,
) -> Result<Response, ApiError> {
    let refuse = |why| ApiError(StatusCode::BAD_REQUEST, why);
    let Query(query) = query.map_err(|rejection| refuse(rejection.body_text()))?;
    let searches = [&query.search, &query.pool_search];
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
        let pools = &generation.pools;
        let mut summaries: Vec<_> = pools.values().map(|pool| Summary::of(pool)).collect();
        // In steps of a tenth, so that noise does not shuffle the cards.
        summaries.sort_by_key(|summary| {
            (summary.health, Reverse((summary.bad_share * 10.0).ceil() as u8))
        });
        let is_chosen = |summary: &&Summary| query.pool.iter().all(|name| *name == summary.name);
        let chosen =
            summaries.iter().find(is_chosen).map(|summary| (&pools[&summary.name], summary));

        let mut lines = shared.journal.lines();
        lines.extend(chosen.into_iter().flat_map(|(pool, _)| pool.journal.lines()));
        lines.sort_by_key(|line| line.last);
        let (now, since_1970) = (Instant::now(), chrono::Utc::now().timestamp_millis());
        let offered = admin.algorithm_writer.get().map_or(&[][..], |_| Algorithm::value_variants());
        let readiness = *shared.readiness.lock();
        Self {
            edition: &EDITION,
            now: since_1970,
            readiness,
            permission,
            is_state_file_failing: shared.metrics.is_state_file_failing(),
            certificate_warnings: shared.certificate_warnings(),
            key_warnings: crate::jwks::key_warnings(&shared.generation().policy.router),
            algorithms: offered.iter().map(|algorithm| algorithm.name()).collect(),
            pool: chosen.map(|(pool, summary)| Detail::of(pool, summary.clone(), query)),
            overview: Overview::of(summaries, &query.pool_search),
            changes: lines.into_iter().rev().map(|line| ChangeLine::of(line, now)).collect(),
        }
    }
}

impl Detail {
    fn of(pool: &Pool, summary: Summary, query: &PageQuery) -> Self {
        let snapshot = pool.snapshot.load_full();
        let backend_table = BackendTable::of(&snapshot, Instant::now());
        let found = backend_table.find(&Search::new(&query.search));
        let matches = found.len();
        let page = query.page.min(matches.saturating_sub(1) / PAGE_SIZE);
        let range = page * PAGE_SIZE..matches.min((page + 1) * PAGE_SIZE);
        let watched = query.watch.lines().filter_map(Address::known);
        Self {
            summary,
            qps: backend_table.spread(|reading| Some(reading.qps)),
            cpu: backend_table.spread(|reading| reading.cpu),
            matches,
            page,
            page_size: PAGE_SIZE,
            rows: backend_table.rows(found, query.sort, query.reverse, range),
            absent: absent_overrides(pool, &snapshot).take(MAX_WATCHED).collect(),
            watched: watched.filter_map(|address| backend_table.row_of(address)).collect(),
        }
    }
}

impl ChangeLine {
    fn of(Line { change, first, last, count, examples, has_more }: Line, now: Instant) -> Self {
        let [first_ms_ago, last_ms_ago] = [first, last].map(|time| (now - time).as_millis() as u64);
        Self { change, first_ms_ago, last_ms_ago, count, examples, has_more }
    }
}
