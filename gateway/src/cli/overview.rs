//! Routes, refusals, listeners and certificates as tables for a terminal. None of the tables grows
//! with the number of routes or certificates.

use std::io::{self, Write};

use evenkeel_config::ClientAuth;
use evenkeel_pool::TcpTotals;
use tabwriter::TabWriter;

use super::table::{printable, traffic_columns};
use crate::admin::gateway_views::{GatewayView, ListenerView, RefusalView, TcpPoolView};
use crate::admin::route_search::{RouteSearch, worst_first};
use crate::admin::route_views::RouteView;
use crate::certificates::{AcmeState, CertificateStatus, Validity};

const MAX_ROUTES: usize = 20;
const MAX_CERTIFICATES: usize = 10;
const MAX_ROLLBACKS: usize = 5;

/// Writes the rollbacks, and whatever else is wrong with the gateway as a whole.
pub fn write_warnings(
    out: &mut Vec<u8>,
    gateway: &GatewayView,
    routes: &[RouteView],
) -> io::Result<()> {
    let mut rollbacks = routes.iter().flat_map(rollback_lines);
    let mut lines: Vec<_> = rollbacks.by_ref().take(MAX_ROLLBACKS).collect();
    if let more @ 1.. = rollbacks.count() {
        lines.push(format!("ROLLED BACK: {more} more; see `evenkeel status --routes rollback`"));
    }
    lines.extend(gateway.warnings.iter().map(|warning| format!("warning: {warning}")));
    for line in &lines {
        writeln!(out, "{}", printable(line))?;
    }
    if lines.is_empty() { Ok(()) } else { writeln!(out) }
}

fn rollback_lines(route: &RouteView) -> impl Iterator<Item = String> {
    route.split.iter().flat_map(|split| &split.pools).filter_map(|pool| {
        let rollback = pool.rolled_back.as_ref()?;
        let route = route.name.as_ref().or(route.matches.first())?;
        let (pool, at, reason) = (&pool.name, &rollback.at, &rollback.reason);
        Some(format!("ROLLED BACK: pool {pool} of route {route}, at {at}: {reason}"))
    })
}

/// Writes the worst of the routes that `search` finds. A split has a line for each of its pools.
pub fn write_routes(
    out: &mut Vec<u8>,
    routes: &[RouteView],
    search: &RouteSearch,
) -> io::Result<()> {
    let mut found: Vec<_> = routes.iter().filter(|route| search.finds(route)).collect();
    if found.is_empty() {
        return writeln!(out, "no route matches\n");
    }
    found.sort_by_cached_key(|route| worst_first(route));
    let mut table = TabWriter::new(&mut *out);
    writeln!(table, "ROUTE\tMATCHES\tQPS\tERRORS\tP99\tGOES TO")?;
    for route in found.iter().take(MAX_ROUTES) {
        write_route(&mut table, route)?;
    }
    table.flush()?;
    if let more @ 1.. = found.len().saturating_sub(MAX_ROUTES) {
        writeln!(out, "and {more} more routes; find one with `evenkeel status --routes WORDS`")?;
    }
    writeln!(out)
}

fn write_route(table: &mut impl Write, route: &RouteView) -> io::Result<()> {
    let name = printable(route.name.as_deref().unwrap_or("-"));
    let (matches, figures) = (first_of(&route.matches), traffic_columns(&route.traffic));
    let Some(split) = &route.split else {
        return writeln!(table, "{name}\t{matches}\t{figures}\t{}", printable(&route.action));
    };
    let mark = if split.is_overridden { " (override)" } else { "" };
    writeln!(table, "{name}\t{matches}\t{figures}\tsplit{mark}")?;
    let in_force: f64 = split.pools.iter().map(|pool| f64::from(pool.share)).sum();
    let listed: f64 = split.pools.iter().map(|pool| f64::from(pool.listed_share)).sum();
    for pool in &split.pools {
        let mut portion = percent(f64::from(pool.share) / in_force);
        let listed_portion = percent(f64::from(pool.listed_share) / listed);
        if portion != listed_portion {
            portion += &format!(" (listed {listed_portion})");
        }
        let mark = if pool.rolled_back.is_some() { ", ROLLED BACK" } else { "" };
        let (name, figures) = (printable(&pool.name), traffic_columns(&pool.traffic));
        writeln!(table, "\t\t{figures}\t  {name} {portion}{mark}")?;
    }
    Ok(())
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// The first of some texts, and how many follow it.
fn first_of(texts: &[String]) -> String {
    match texts {
        [] => "-".to_owned(),
        [only] => printable(only),
        [first, others @ ..] => format!("{} and {} more", printable(first), others.len()),
    }
}

pub fn write_refusals(out: &mut Vec<u8>, refusals: &[RefusalView]) -> io::Result<()> {
    if refusals.is_empty() {
        return Ok(());
    }
    let mut table = TabWriter::new(&mut *out);
    writeln!(table, "REFUSAL\tLAST MINUTE\tTOTAL\tMEANING")?;
    for RefusalView { cause, description, last_minute, total } in refusals {
        let (cause, description) = (printable(cause), printable(description));
        writeln!(table, "{cause}\t{last_minute}\t{total}\t{description}")?;
    }
    table.flush()?;
    writeln!(out)
}

pub fn write_listeners(out: &mut Vec<u8>, listeners: &[ListenerView]) -> io::Result<()> {
    let mut table = TabWriter::new(&mut *out);
    writeln!(table, "LISTENER\tNAME\tPROTOCOL")?;
    for ListenerView { name, address, protocol, proxy_protocol, client_auth, tcp_pools } in
        listeners
    {
        let (name, protocol) = (printable(name.as_deref().unwrap_or("-")), printable(protocol));
        let proxy = if *proxy_protocol { ", PROXY header required" } else { "" };
        let client = match client_auth {
            Some(ClientAuth::Required) => ", client certificate required",
            Some(ClientAuth::Optional) => ", client certificate optional",
            Some(ClientAuth::Unverified) => ", client certificate optional, and may be invalid",
            None => "",
        };
        writeln!(table, "{address}\t{name}\t{protocol}{proxy}{client}")?;
        for TcpPoolView { name, totals } in tcp_pools {
            let TcpTotals { open, connected, failed, .. } = totals;
            let name = printable(name);
            writeln!(table, "\t\t  to {name}: {open} open, {connected} in all, {failed} failed")?;
        }
    }
    table.flush()?;
    writeln!(out)
}

/// `certificates` has the worst first.
pub fn write_certificates(out: &mut Vec<u8>, certificates: &[CertificateStatus]) -> io::Result<()> {
    if certificates.is_empty() {
        return Ok(());
    }
    let mut table = TabWriter::new(&mut *out);
    writeln!(table, "CERTIFICATE\tSTATE\tEXPIRES\tFROM")?;
    for certificate in certificates.iter().take(MAX_CERTIFICATES) {
        let state = match certificate.validity {
            Validity::Expired => "EXPIRED",
            Validity::Missing => "none yet",
            Validity::NotYetValid => "NOT VALID YET",
            Validity::Expiring => "expires soon",
            Validity::Valid => "valid",
        };
        let expiry = printable(certificate.expires_at.as_deref().unwrap_or("-"));
        let (names, source) = (first_of(&certificate.names), printable(&source(certificate)));
        writeln!(table, "{names}\t{state}\t{expiry}\t{source}")?;
    }
    table.flush()?;
    if let more @ 1.. = certificates.len().saturating_sub(MAX_CERTIFICATES) {
        writeln!(out, "and {more} more certificates, in no worse state")?;
    }
    writeln!(out)
}

/// The certificate's file, or what ACME is doing about it.
fn source(certificate: &CertificateStatus) -> String {
    let Some(acme) = &certificate.acme else {
        let mark = if certificate.error.is_some() { ", changed and unusable" } else { "" };
        return format!("{}{mark}", certificate.file.as_deref().unwrap_or("-"));
    };
    let state = match acme.state {
        AcmeState::Issued => "ACME",
        AcmeState::Ordering => "ACME, ordering",
        AcmeState::Failing => "ACME, FAILING",
    };
    match &acme.next_order_at {
        Some(time) => format!("{state}; the next order is at {time}"),
        None => state.to_owned(),
    }
}
