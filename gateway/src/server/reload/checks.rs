//! The reasons to refuse a reload whose file is valid.
//!
//! In each check, `running` holds the pools in force, and `pools` holds the pools that would
//! replace them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure};
use evenkeel_config::{Config, ListenerConfig, RouteConfig};
use evenkeel_pool::{Health, InitialHealth, Member};

use crate::discovery::Source;
use crate::generation::Generation;
use crate::server::reload::running_pool::{RunningPool, RunningPools};

/// How long a reload waits for the first answers of new sources.
pub const SOURCE_TIMEOUT: Duration = Duration::from_secs(5);

/// Refuses to replace a source that works with one that fails, or to add overrides that drain a
/// whole pool. A file can be valid and still name a path, service or host that does not exist.
pub fn check_sources(running: &RunningPools, pools: &RunningPools) -> anyhow::Result<()> {
    for (name, pool) in pools {
        let Some(before) = running.get(name) else { continue };
        if let Some(list) = pool.overrides_that_drain_all()
            && before.overrides_that_drain_all().is_none()
        {
            bail!(
                "pools.{name}: {} would drain the whole pool, and `allow_empty` is not set",
                list.label
            );
        }
        // Sources of backends and sources of overrides are compared apart. If one that is going listed
        // something, a new one of its kind that lists nothing must not be failing.
        let lists_any = |source: &Source| !source.state.backends().is_empty();
        for has_overrides in [false, true] {
            let is_of_kind = |source: &&Source| source.state.has_overrides() == has_overrides;
            let had_any = before.sources_not_in(Some(pool)).filter(is_of_kind).any(lists_any);
            for source in pool
                .sources_not_in(Some(before))
                .filter(is_of_kind)
                .filter(|source| had_any && !lists_any(source))
            {
                if let Some(error) = source_error(source) {
                    bail!("pools.{name}: a source that works would give way to {error}");
                }
            }
        }
    }
    Ok(())
}

/// Refuses to leave a route or a TCP listener that works without a usable backend. `changed` holds the first health
/// checks of the backends that would join each pool.
pub fn check_routes(
    old: &Generation,
    new: &Config,
    running: &RunningPools,
    pools: &RunningPools,
    changed: &BTreeMap<String, InitialHealth>,
) -> anyhow::Result<()> {
    // Gives `None` for a pool with any backend that is not known to have failed its first check, and for a pool
    // that is empty on purpose.
    let why_unusable = |(name, pool): (&String, &Arc<RunningPool>)| {
        if new.pools.get(name)?.has_no_sources() {
            return None;
        }
        let mut why = pool.sources.iter().find_map(|source| source_error(source));
        for address in pool.addresses() {
            let Health::Unhealthy { cause, .. } = changed.get(name)?.get(&address)? else {
                return None;
            };
            why = Some(format!("all fail their first health check, as {address} does: {cause}"));
        }
        Some((name.clone(), why.unwrap_or_else(|| "its sources list none".into())))
    };
    let unusable: HashMap<String, String> = pools.iter().filter_map(why_unusable).collect();
    if unusable.is_empty() {
        return Ok(());
    }
    let is_up = |pool: &str| running[pool].pool.snapshot.load().members.iter().any(Member::is_up);
    let needed = |route: &RouteConfig| -> Vec<String> {
        (old.policy.router.groups.serving_pools(route).into_iter())
            .chain(route.auth.iter().map(|auth| &*auth.pool))
            .map(str::to_owned)
            .collect()
    };
    let served: HashMap<_, _> =
        old.config.routes.iter().map(|route| (route.identity(), needed(route))).collect();
    for route in &new.routes {
        if let Some((pool, why)) =
            needed(route).iter().find_map(|pool| unusable.get_key_value(pool))
            && let Some(before) = served.get(route.identity()).filter(|pools| !pools.is_empty())
            && before.iter().all(|pool| is_up(pool))
        {
            bail!("route {route} has backends, and pool {pool} would give it none: {why}");
        }
    }
    let served: HashMap<_, _> = old.config.listeners.iter().flat_map(tcp_links).collect();
    for (link, pool) in new.listeners.iter().flat_map(tcp_links) {
        if let Some(why) = unusable.get(pool)
            && served.get(&link).is_some_and(|before| is_up(before))
        {
            bail!("{link} has backends, and pool {pool} would give it none: {why}");
        }
    }
    Ok(())
}

/// Each way in which a listener passes connections on, by a name that outlasts reloads, with its pool.
pub fn tcp_links(listener: &ListenerConfig) -> impl Iterator<Item = (String, &str)> {
    let address = listener.address;
    let of_tcp = listener.tcp.iter().map(move |tcp| (format!("listener {address}"), &*tcp.pool));
    let names = listener.tls.iter().flat_map(|tls| tls.passthrough.entries());
    of_tcp.chain(names.map(move |(name, pool)| (format!("{name} on listener {address}"), pool)))
}

fn source_error(source: &Source) -> Option<String> {
    let silent = || (!source.has_tried()).then(|| format!("no answer within {SOURCE_TIMEOUT:?}"));
    source.state.error().or_else(silent).map(|error| format!("{} ({error})", source.state.label))
}

/// Refuses a change to a setting that is read only when the process starts.
pub fn check_reloadable(old: &Config, new: &Config) -> anyhow::Result<()> {
    let admin = |config: &Config| config.admin.as_ref().map(|admin| admin.address);
    let (before, after) = (&old.server, &new.server);
    let fixed = [
        ("admin.address", admin(old) == admin(new)),
        ("metrics.address", old.metrics.address == new.metrics.address),
        ("server.threads", before.threads == after.threads),
        ("server.state_file", before.state_file == after.state_file),
        (
            "server.max_idle_upstream_connections",
            before.max_idle_upstream_connections == after.max_idle_upstream_connections,
        ),
    ];
    let changed: Vec<_> =
        fixed.iter().filter(|(_, is_same)| !is_same).map(|(key, _)| *key).collect();
    ensure!(
        changed.is_empty(),
        "{}: a change here needs a restart or an upgrade",
        changed.join(", ")
    );
    Ok(())
}
