//! One case: every proxy is started and warmed, then they take turns under load.

use anyhow::Context;
use rand::seq::SliceRandom;

use super::Progress;
use super::case::{Case, Kind};
use super::contender::Contender;
use super::entrant::{Entrant, Sample};
use super::spread::Spread;

pub const SECONDS: u32 = 2;
/// Requests a second that the slowest proxy keeps up with.
pub const FIXED_RATE: u32 = 1_000;

pub struct Race {
    pub case: Case,
    pub lanes: Vec<Lane>,
}

/// One proxy's samples, one a round.
pub struct Lane {
    pub name: String,
    pub saturated: Vec<Sample>,
    /// Empty in most cases.
    pub paced: Vec<Sample>,
}

pub fn run(
    case: Case,
    contenders: &[&Contender],
    rounds: u32,
    progress: &Progress,
) -> anyhow::Result<Race> {
    progress.stage(case.to_string());
    let mut field = Vec::new();
    for contender in contenders {
        let entrant = Entrant::start(contender, case)?;
        entrant.warm_up().with_context(|| contender.name.clone())?;
        let name = contender.name.clone();
        field.push((entrant, Lane { name, saturated: Vec::new(), paced: Vec::new() }));
    }
    progress.step();
    let is_paced = case.kind == Kind::KeepAlive && matches!(case.backends, 3 | 2_000);
    for round in 0..rounds as usize {
        // So that none always runs in the wake of the same.
        let mut order: Vec<_> = field.iter_mut().collect();
        order.shuffle(&mut rand::rng());
        for (entrant, lane) in order {
            lane.saturated.push(entrant.sample(|entrant| entrant.saturate(SECONDS))?);
            if is_paced && round % 2 == 0 {
                lane.paced.push(entrant.sample(|entrant| entrant.pace(FIXED_RATE, SECONDS))?);
            }
        }
        progress.step();
    }
    Ok(Race { case, lanes: field.into_iter().map(|(_, lane)| lane).collect() })
}

impl Race {
    /// The CPU a request of the proxy `name` over that of `other`, round by round. `None` if
    /// either failed over 0.1% of its requests, since failing can be cheap.
    pub fn cost_ratio(&self, name: &str, other: &str) -> Option<Spread> {
        let samples = |name| {
            let samples = &self.lanes.iter().find(|lane| lane.name == name)?.saturated;
            samples.iter().all(|s| s.report.errors <= s.report.requests / 1_000).then_some(samples)
        };
        let pairs = samples(name)?.iter().zip(samples(other)?);
        Spread::of(pairs.map(|(one, other)| one.cpu_micros / other.cpu_micros))
    }
}
