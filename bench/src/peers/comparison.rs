//! One case: every proxy is started, warmed and checked, then they take turns under load.

use rand::seq::SliceRandom;

use super::case::Case;
use super::check::{self, Choices};
use super::instance::{Instance, Sample};
use super::progress::Progress;
use super::proxy::{NGINX, OURS, Proxy};
use super::spread::Spread;

pub const SECONDS: u32 = 2;
/// Requests a second that the slowest proxy keeps up with.
pub const FIXED_RATE: u32 = 2_000;

pub struct Comparison {
    pub case: Case,
    /// One for each proxy of the run, in their order.
    pub series: Vec<Series>,
}

/// One proxy's samples, one a round. It has none if it is left out of the case, or has failed.
#[derive(Default)]
pub struct Series {
    pub name: String,
    pub is_peer: bool,
    pub has_failed: bool,
    pub choices: Choices,
    pub saturated: Vec<Sample>,
    /// Empty in most cases.
    pub paced: Vec<Sample>,
}

/// How the gateway stands against a case's target.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Met,
    Missed,
    /// Its compressed JSON is larger than nginx's, whatever it cost.
    TooLarge,
    /// A figure that the verdict needs is missing.
    Unknown,
}

/// A proxy that fails is reported to `progress`, and the others go on.
pub fn run(case: Case, proxies: &[Proxy], rounds: u32, progress: &Progress) -> Comparison {
    progress.stage(case.to_string());
    let mut all: Vec<_> = proxies.iter().map(Series::new).collect();
    let mut running = Vec::new();
    for (proxy, series) in proxies.iter().zip(&mut all).filter(|(proxy, _)| proxy.runs(&case)) {
        match progress.attempt(&format!("{case}: {}", proxy.name), prepare(proxy, case)) {
            Some((instance, choices)) => {
                series.choices = choices;
                running.push((instance, series));
            }
            None => series.has_failed = true,
        }
    }
    progress.step();
    for _ in 0..rounds {
        // So that none always runs in the wake of the same.
        running.shuffle(&mut rand::rng());
        running.retain_mut(|(instance, series)| {
            let turn = series.take_turn(instance);
            if progress.attempt(&format!("{case}: {}", series.name), turn).is_none() {
                series.has_failed = true;
                series.saturated.clear();
                series.paced.clear();
            }
            !series.has_failed
        });
        progress.step();
    }
    drop(running);
    Comparison { case, series: all }
}

fn prepare(proxy: &Proxy, case: Case) -> anyhow::Result<(Instance, Choices)> {
    let instance = Instance::start(proxy, case)?;
    instance.warm_up()?;
    let choices = check::answers(&instance)?;
    Ok((instance, choices))
}

impl Comparison {
    fn named(&self, name: &str) -> Option<&Series> {
        self.series.iter().find(|series| series.name == name)
    }

    /// The peer that the gateway gains least on, and how many times its requests the gateway serves
    /// for the same CPU, round by round.
    pub fn against_best_peer(&self) -> Option<(&str, Spread)> {
        let ours = self.named(OURS).filter(|ours| ours.is_sound())?;
        let ratios = self.series.iter().filter(|series| series.is_peer).filter_map(|peer| {
            let pairs = peer.saturated.iter().zip(&ours.saturated);
            Some((&*peer.name, Spread::of(pairs.map(|(a, b)| a.cpu_micros / b.cpu_micros))?))
        });
        ratios.min_by(|(_, a), (_, b)| a.median.total_cmp(&b.median))
    }

    pub fn verdict(&self, target: f64) -> Verdict {
        let json_bytes = |name| Some(self.named(name)?.choices.json.as_ref()?.bytes);
        let lacks_a_peer = self.series.iter().any(|series| series.is_peer && series.has_failed);
        match (self.against_best_peer(), json_bytes(OURS), json_bytes(NGINX)) {
            (_, Some(ours), Some(nginx)) if ours > nginx => Verdict::TooLarge,
            (Some((_, ratio)), ..) if ratio.median < target => Verdict::Missed,
            (None, ..) | (_, Some(_), None) => Verdict::Unknown,
            _ if lacks_a_peer => Verdict::Unknown,
            _ => Verdict::Met,
        }
    }
}

impl Series {
    fn new(proxy: &Proxy) -> Self {
        Self { name: proxy.name.clone(), is_peer: proxy.family.is_peer(), ..Self::default() }
    }

    fn take_turn(&mut self, instance: &Instance) -> anyhow::Result<()> {
        self.saturated.push(instance.sample(|instance| instance.saturate(SECONDS))?);
        if instance.case.is_paced {
            self.paced.push(instance.sample(|instance| instance.pace(FIXED_RATE, SECONDS))?);
        }
        Ok(())
    }

    /// Whether it failed at most 0.1% of its requests. Failing can be cheap.
    pub fn is_sound(&self) -> bool {
        let mut reports = self.saturated.iter().chain(&self.paced).map(|sample| &sample.report);
        reports.all(|report| report.errors <= report.requests / 1_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Report;
    use crate::peers::check::Compressed;

    fn measured(name: &str, cpu_micros: f64, json_bytes: Option<usize>) -> Series {
        let report =
            Report { requests: 1, errors: 0, requests_a_second: 1.0, p50_ms: 1.0, p99_ms: 1.0 };
        let json = json_bytes.map(|bytes| Compressed { coding: "gzip".into(), bytes });
        Series {
            name: name.into(),
            is_peer: name != OURS,
            choices: Choices { json, group: None },
            saturated: vec![Sample { report, cpu_micros, memory_mib: 1.0 }],
            ..Series::default()
        }
    }

    fn verdict(series: Vec<Series>) -> Verdict {
        Comparison { case: Case::plain(3), series }.verdict(1.0)
    }

    #[test]
    fn a_peer_that_is_left_out_does_not_count_but_one_that_failed_withholds_the_verdict() {
        let beside = |has_failed, ours| {
            let absent = Series { is_peer: true, has_failed, ..Series::default() };
            verdict(vec![measured(OURS, ours, None), measured(NGINX, 20.0, None), absent])
        };
        assert_eq!(beside(false, 10.0), Verdict::Met);
        assert_eq!(beside(false, 30.0), Verdict::Missed);
        assert_eq!(beside(true, 10.0), Verdict::Unknown);
    }

    #[test]
    fn cheap_compression_counts_only_in_no_more_bytes_than_nginxs() {
        let against = |peer, bytes| {
            verdict(vec![measured(OURS, 10.0, Some(bytes)), measured(peer, 20.0, Some(5_000))])
        };
        assert_eq!(against(NGINX, 5_000), Verdict::Met);
        assert_eq!(against(NGINX, 5_001), Verdict::TooLarge);
        assert_eq!(against("HAProxy", 4_000), Verdict::Unknown);
    }
}
