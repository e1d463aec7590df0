//! One case: every proxy is started and warmed, then they take turns under load.

use anyhow::Context;
use rand::seq::SliceRandom;

use super::case::Case;
use super::instance::{Instance, Sample};
use super::progress::Progress;
use super::proxy::{OURS, Proxy};
use super::spread::Spread;

pub const SECONDS: u32 = 2;
/// Requests a second that the slowest proxy keeps up with.
pub const FIXED_RATE: u32 = 2_000;

pub struct Comparison {
    pub case: Case,
    pub series: Vec<Series>,
}

/// One proxy's samples, one a round.
pub struct Series {
    pub name: String,
    pub is_peer: bool,
    pub saturated: Vec<Sample>,
    /// Empty in most cases.
    pub paced: Vec<Sample>,
}

pub fn run(
    case: Case,
    proxies: &[Proxy],
    rounds: u32,
    progress: &Progress,
) -> anyhow::Result<Comparison> {
    progress.stage(case.to_string());
    let mut running = Vec::new();
    for proxy in proxies {
        let instance = Instance::start(proxy, case)?;
        instance.warm_up().with_context(|| proxy.name.clone())?;
        let (name, is_peer) = (proxy.name.clone(), proxy.family.is_peer());
        running
            .push((instance, Series { name, is_peer, saturated: Vec::new(), paced: Vec::new() }));
    }
    progress.step();
    for _ in 0..rounds {
        // So that none always runs in the wake of the same.
        let mut order: Vec<_> = running.iter_mut().collect();
        order.shuffle(&mut rand::rng());
        for (instance, series) in order {
            series.saturated.push(instance.sample(|instance| instance.saturate(SECONDS))?);
            if case.is_paced() {
                series.paced.push(instance.sample(|instance| instance.pace(FIXED_RATE, SECONDS))?);
            }
        }
        progress.step();
    }
    Ok(Comparison { case, series: running.into_iter().map(|(_, series)| series).collect() })
}

impl Comparison {
    /// The peer that the gateway gains least on, and how many times its requests the gateway serves
    /// for the same CPU, round by round.
    pub fn against_best_peer(&self) -> Option<(&str, Spread)> {
        let ours = self.series.iter().find(|series| series.name == OURS && series.is_sound())?;
        let ratios = self.series.iter().filter(|series| series.is_peer).filter_map(|peer| {
            let pairs = peer.saturated.iter().zip(&ours.saturated);
            Some((&*peer.name, Spread::of(pairs.map(|(a, b)| a.cpu_micros / b.cpu_micros))?))
        });
        ratios.min_by(|(_, a), (_, b)| a.median.total_cmp(&b.median))
    }
}

impl Series {
    /// Whether it failed at most 0.1% of its requests. Failing can be cheap.
    pub fn is_sound(&self) -> bool {
        let mut reports = self.saturated.iter().chain(&self.paced).map(|sample| &sample.report);
        reports.all(|report| report.errors <= report.requests / 1_000)
    }
}
