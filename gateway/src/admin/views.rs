//! The JSON of the admin API, which the commands read back.

use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;

use evenkeel_config::Address;
use evenkeel_pool::{Assessment, Member, Override, Pool, PoolHealth, Snapshot};
use lb_algos::ralb::Basis;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

#[derive(Serialize, Deserialize)]
pub struct PoolView {
    pub name: String,
    pub algorithm: Cow<'static, str>,
    #[serde(default)]
    pub health: PoolHealth,
    /// What is wrong with the pool as a whole, for people.
    #[serde(default)]
    pub warnings: Vec<String>,
    #[serde(default)]
    pub p99_seconds: Option<f64>,
    pub backends: Vec<BackendView>,
}

#[derive(Serialize, Deserialize)]
pub struct BackendView {
    pub address: Address,
    pub state: Cow<'static, str>,
    pub reason: Cow<'static, str>,
    /// The operator's weight, else `listed_weight`.
    pub weight: u16,
    pub listed_weight: u16,
    pub effective_weight: f64,
    pub backup: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    #[serde(rename = "override")]
    pub overridden: Option<Override>,
    pub in_flight: u32,
    pub requests: u64,
    pub failures: u64,
    #[serde(default)]
    pub responses_5xx: u64,
    pub qps: f64,
    pub cpu: Option<f64>,
    /// Where RALB runs, in shadow mode too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ralb: Option<RalbView>,
}

#[derive(Serialize, Deserialize)]
pub struct RalbView {
    pub weight: f64,
    pub cpu_factor: f64,
    pub penalty: f64,
}

/// The answer to a change of an override.
#[derive(Serialize, Deserialize)]
pub struct ChangeView {
    #[serde(flatten)]
    pub backend: Option<BackendView>,
    /// Set if the change is in force but may not do what was meant, as when it cannot be saved or leaves the
    /// pool with no usable backend.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ErrorView {
    pub error: String,
}

impl PoolView {
    pub fn of(pool: &Pool) -> Self {
        let (snapshot, now) = (pool.snapshot.load_full(), Instant::now());
        let Assessment { health, trouble, .. } = Assessment::of(pool, &snapshot);
        Self {
            health,
            name: pool.name.clone(),
            p99_seconds: pool.recent().p99_seconds,
            algorithm: snapshot.config.algorithm.name().into(),
            warnings: trouble.into_iter().chain(warnings(pool, &snapshot)).collect(),
            backends: snapshot.members.iter().map(|m| BackendView::of(&snapshot, m, now)).collect(),
        }
    }
}

/// What is wrong with the pool as a whole, for people.
pub(super) fn warnings(pool: &Pool, snapshot: &Snapshot) -> Vec<String> {
    let mut warnings: Vec<String> = (pool.sources().iter())
        .filter_map(|source| Some(format!("{}: {}", source.label, source.error()?)))
        .collect();
    if !snapshot.members.is_empty() && snapshot.members.iter().all(|m| m.params.weight == 0) {
        let has_consul = pool.sources().iter().any(|source| source.kind == "consul");
        let cause =
            if has_consul { ", which is Consul's weight for those in `warning`" } else { "" };
        warnings.push(format!("every backend is listed with weight 0{cause}"));
    }
    if let Some((count, until)) = snapshot.handover() {
        let seconds = (until - Instant::now()).as_secs() + 1;
        warnings.push(format!(
            "handover: until the new backends pass a check, {count} removed will serve for up to {seconds} s more"
        ));
    }
    if snapshot.is_in_panic() {
        warnings.push("fewer healthy than panic_threshold_percent: health is ignored".into());
    }
    let basis = pool.ralb_basis.lock().filter(|_| snapshot.config.runs_ralb());
    warnings.extend(basis.and_then(|basis| match basis {
        Basis::NoReports => Some("RALB has no CPU reports: going by configured weight".into()),
        Basis::NearlyIdle => Some("under 5% CPU: RALB lets its CPU factors fade to 1".into()),
        _ => None,
    }));
    warnings.extend(
        pool.monitored_cpu.error.lock().iter().map(|error| format!("CPU from Prometheus: {error}")),
    );
    let lacks_cpu = |member: &&Member| member.is_up() && member.backend.signals.cpu().is_none();
    let has_failed_polls =
        snapshot.config.ralb.poll.is_some() && pool.traffic.failed_polls.load(Relaxed) > 0;
    if let Some(first) = snapshot.members.iter().filter(|_| has_failed_polls).find(lacks_cpu) {
        warnings.push(format!(
            "polls for CPU fail for some backends, such as {}",
            first.backend.address
        ));
    }
    if let Some(spill) = snapshot.zone_spill().filter(|&spill| spill > 0.0) {
        warnings.push(format!(
            "too few healthy backends in this zone: {:.0}% of requests go to others",
            100.0 * spill
        ));
    }
    if snapshot.config.ralb.shadow {
        warnings.push("RALB is in shadow mode: its weights are shown, not used".into());
    }
    let absent = absent_overrides(pool, snapshot);
    warnings.extend(absent.map(absent_override_warning));
    warnings
}

pub fn absent_override_warning(address: Address) -> String {
    format!("{address} is absent, and has an override")
}

pub(super) fn absent_overrides<'a>(
    pool: &Pool,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = Address> + use<'a> {
    pool.overrides().into_keys().filter(|&address| snapshot.member(address).is_none())
}

impl BackendView {
    pub(super) fn of(snapshot: &Snapshot, member: &Member, now: Instant) -> Self {
        let (state, reason) = snapshot.state(member, now);
        let (counters, signals) = (&member.backend.counters, &member.backend.signals);
        Self {
            address: member.backend.address,
            state: state.into(),
            reason,
            weight: member.weight(),
            listed_weight: member.params.weight,
            effective_weight: snapshot.effective_weight(member, now),
            backup: member.params.rank > 0,
            zone: member.params.zone.map(|zone| zone.to_string()),
            overridden: Some(member.overridden).filter(|set| *set != Override::default()),
            in_flight: counters.in_flight.load(Relaxed),
            requests: counters.requests.load(Relaxed),
            failures: counters.failures.load(Relaxed),
            responses_5xx: counters.responses_5xx.load(Relaxed),
            qps: member.backend.qps(),
            cpu: signals.cpu(),
            ralb: snapshot.config.runs_ralb().then(|| RalbView {
                weight: member.ralb_weight(),
                cpu_factor: signals.cpu_factor(),
                penalty: signals.penalty(),
            }),
        }
    }

    /// Also finds a backend that is no longer listed but may still have requests in flight.
    pub fn find(pool: &Pool, address: Address) -> Option<Self> {
        let (snapshot, now) = (pool.snapshot.load_full(), Instant::now());
        if let Some(member) = snapshot.member(address) {
            return Some(Self::of(&snapshot, member, now));
        }
        let member = snapshot.departed.iter().find(|member| member.backend.address == address)?;
        Some(Self {
            state: "down".into(),
            reason: "no longer listed".into(),
            effective_weight: 0.0,
            ..Self::of(&snapshot, member, now)
        })
    }
}
