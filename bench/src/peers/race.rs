//! One case: every proxy is started and warmed, then they take turns under load.

use anyhow::Context;
use rand::seq::SliceRandom;

use super::Progress;
use super::case::Case;
use super::contender::{Contender, OURS};
use super::entrant::{Entrant, Sample};
use super::spread::Spread;

pub const SECONDS: u32 = 2;
/// Requests a second that the slowest proxy keeps up with.
pub const FIXED_RATE: u32 = 2_000;

pub struct Race {
    pub case: Case,
    pub lanes: Vec<Lane>,
}

/// One proxy's samples, one a round.
pub struct Lane {
    pub name: String,
    pub is_peer: bool,
    pub saturated: Vec<Sample>,
    /// Empty in most cases.
    pub paced: Vec<Sample>,
}

pub fn run(
    case: Case,
    contenders: &[Contender],
    rounds: u32,
    progress: &Progress,
) -> anyhow::Result<Race> {
    progress.stage(case.to_string());
    let mut field = Vec::new();
    for contender in contenders {
        let entrant = Entrant::start(contender, case)?;
        entrant.warm_up().with_context(|| contender.name.clone())?;
        let (name, is_peer) = (contender.name.clone(), contender.family.is_peer());
        field.push((entrant, Lane { name, is_peer, saturated: Vec::new(), paced: Vec::new() }));
    }
    progress.step();
    for _ in 0..rounds {
        // So that none always runs in the wake of the same.
        let mut order: Vec<_> = field.iter_mut().collect();
        order.shuffle(&mut rand::rng());
        for (entrant, lane) in order {
            lane.saturated.push(entrant.sample(|entrant| entrant.saturate(SECONDS))?);
            if case.is_paced() {
                lane.paced.push(entrant.sample(|entrant| entrant.pace(FIXED_RATE, SECONDS))?);
            }
        }
        progress.step();
    }
    Ok(Race { case, lanes: field.into_iter().map(|(_, lane)| lane).collect() })
}

impl Race {
    /// The peer that the gateway gains least on, and how many times its requests the gateway serves
    /// for the same CPU, round by round.
    pub fn against_best_peer(&self) -> Option<(&str, Spread)> {
        let ours = self.lanes.iter().find(|lane| lane.name == OURS && lane.is_sound())?;
        let ratios = self.lanes.iter().filter(|lane| lane.is_peer).filter_map(|peer| {
            let pairs = peer.saturated.iter().zip(&ours.saturated);
            Some((&*peer.name, Spread::of(pairs.map(|(a, b)| a.cpu_micros / b.cpu_micros))?))
        });
        ratios.min_by(|(_, a), (_, b)| a.median.total_cmp(&b.median))
    }
}

impl Lane {
    /// Whether it failed at most 0.1% of its requests. Failing can be cheap.
    pub fn is_sound(&self) -> bool {
        let mut reports = self.saturated.iter().chain(&self.paced).map(|sample| &sample.report);
        reports.all(|report| report.errors <= report.requests / 1_000)
    }
}
