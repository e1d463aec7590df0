//! The targets, and whether this run met them.

use super::case::{Case, Kind};
use super::contender::{BARE, HAPROXY, NGINX, OURS};
use super::costs::Costs;
use super::profile::Profile;
use super::race::Race;
use super::spread::Spread;
use crate::page::table;

const SMALL: Case = Case::new(3, Kind::KeepAlive);
const LARGE: Case = Case::new(2_000, Kind::KeepAlive);
const UNPOOLED: Case = Case::new(2_000, Kind::ConnectionEach);
pub const CASES: [Case; 3] = [SMALL, LARGE, UNPOOLED];

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}
use Bound::{AtLeast, AtMost, Under};

pub fn section(races: &[Race], costs: &Costs, profiles: Option<&[Profile]>) -> String {
    let against = |case, peer| races.iter().find(|race| race.case == case)?.cost_ratio(peer, OURS);
    let by_median = |a: &Spread, b: &Spread| a.median.total_cmp(&b.median);
    // The worst of several is unknown while any of them is.
    let peers: Option<Vec<_>> = [NGINX, HAPROXY].map(|p| against(SMALL, p)).into_iter().collect();
    let by_fleet: Option<Vec<_>> = races
        .iter()
        .filter(|race| matches!(race.case.kind, Kind::KeepAlive | Kind::ConnectionEach))
        .map(|race| race.cost_ratio(OURS, BARE))
        .collect();
    let faster_peer = peers.into_iter().flatten().min_by(by_median);
    let worst_fleet = by_fleet.into_iter().flatten().max_by(by_median);
    let ours = costs.rows.iter().find(|row| row.name == OURS);
    let selection = profiles.into_iter().flatten().find(|profile| profile.name == OURS);
    let requests = |case, peer| format!("{case}: requests for the same CPU, times {peer}");
    let rows = [
        row(&requests(LARGE, "nginx's"), AtLeast(1.6), against(LARGE, NGINX)),
        row(&requests(LARGE, "HAProxy's"), AtLeast(1.0), against(LARGE, HAPROXY)),
        row(&requests(UNPOOLED, "nginx's"), AtLeast(1.0), against(UNPOOLED, NGINX)),
        row(&requests(SMALL, "the faster peer's"), AtLeast(0.7), faster_peer),
        row("CPU, times the bare proxy's, in the worst fleet", AtMost(1.1), worst_fleet),
        row(
            "Selection, % of the profile",
            Under(0.27),
            Spread::of(selection.map(Profile::selection_percent)),
        ),
        row("KiB a backend", Under(2.0), ours.and_then(|row| row.kib_a_backend)),
        row("KiB an idle client", Under(32.0), ours.and_then(|row| row.kib_an_idle_client)),
        row("A scrape of 20,000 backends, ms", Under(100.0), costs.scrape_ms),
        row(
            "Of that, ms on the request thread",
            Under(1.0),
            Spread::of([costs.scrape_on_request_thread_ms]),
        ),
    ];
    format!("## Targets\n\n{}", table(&format!("{OURS} | Target | Measured | Result"), rows))
}

fn row(name: &str, bound: Bound, measured: Option<Spread>) -> String {
    let value = measured.map_or(f64::NAN, |spread| spread.median);
    let (target, is_met) = match bound {
        AtLeast(least) => (format!("at least {least}"), value >= least),
        AtMost(most) => (format!("at most {most}"), value <= most),
        Under(limit) => (format!("under {limit}"), value < limit),
    };
    match measured {
        Some(spread) if is_met => format!("{name} | {target} | {spread:.2} | met"),
        Some(spread) => format!("{name} | {target} | {spread:.2} | **missed**"),
        None => format!("{name} | {target} | | not measured"),
    }
}
