//! Other projects' policies, as their papers and specifications describe them.

use super::machine::{Answer, Report};

const PEAK_DECAY: f64 = 10.0;
/// linkerd's, for a backend that has not answered yet.
const DEFAULT_LATENCY: f64 = 0.03;
const C3_KEPT: f64 = 0.9;
const A58_BLACKOUT: f64 = 10.0;
const A58_EXPIRY: f64 = 180.0;

/// Finagle's and linkerd's: the cheaper of two always wins. Each backend has a latency, and the time of that.
pub struct StrictPeakEwma(Vec<(f64, f64)>);

impl StrictPeakEwma {
    pub fn new(machines: usize) -> Self {
        Self(vec![(DEFAULT_LATENCY, 0.0); machines])
    }

    pub fn cost(&self, index: usize, in_flight: f64, now: f64) -> f64 {
        let (latency, at) = self.0[index];
        latency * ((at - now) / PEAK_DECAY).exp() * (1.0 + in_flight)
    }

    pub fn receive(&mut self, answer: &Answer<'_>) {
        let (latency, at) = self.0[answer.index];
        let kept = ((at - answer.now) / PEAK_DECAY).exp();
        self.0[answer.index] =
            (answer.latency.max(latency * kept + answer.latency * (1.0 - kept)), answer.now);
    }
}

/// C3's ranking of three replicas (Suresh and others, NSDI 2015), without its rate control.
pub struct C3 {
    gateways: f64,
    /// Running means of latency, queue and service time, the last two as the backend reports them.
    means: Vec<Option<[f64; 3]>>,
}

impl C3 {
    pub fn new(machines: usize, gateways: usize) -> Self {
        Self { gateways: gateways as f64, means: vec![None; machines] }
    }

    pub fn cost(&self, index: usize, in_flight: f64) -> f64 {
        let [latency, queue, service] =
            self.means[index].unwrap_or([DEFAULT_LATENCY, 0.0, DEFAULT_LATENCY]);
        latency - service + (1.0 + in_flight * self.gateways + queue).powi(3) * service
    }

    pub fn receive(&mut self, answer: &Answer<'_>) {
        let queue = answer.machine.queue();
        let sharing = ((queue + 1.0) / answer.machine.cores).max(1.0);
        let sample = [answer.latency, queue, answer.latency / sharing];
        let means = self.means[answer.index].get_or_insert(sample);
        means
            .iter_mut()
            .zip(sample)
            .for_each(|(mean, new)| *mean = *mean * C3_KEPT + new * (1.0 - C3_KEPT));
    }
}

/// gRPC's and Envoy's weighted round robin, with the defaults of gRFC A58. Each backend has its latest
/// report, when that came, and since when reports have been coming.
pub struct A58(Vec<Option<(Report, f64, f64)>>);

impl A58 {
    pub fn new(machines: usize) -> Self {
        Self(vec![None; machines])
    }

    pub fn receive(&mut self, &Answer { index, machine, now, .. }: &Answer<'_>) {
        if machine.report.requests_a_second > 0.0 {
            self.0[index] =
                Some((machine.report, now, self.0[index].map_or(now, |(.., since)| since)));
        }
    }

    /// `qps / (utilization + eps / qps)`; a machine without a usable weight gets the mean.
    pub fn weights(&mut self, now: f64) -> Vec<f64> {
        let weight = |latest: &mut Option<(Report, f64, f64)>| {
            latest.take_if(|&mut (_, at, _)| now - at > A58_EXPIRY);
            let (report, ..) = latest.filter(|&(.., since)| now - since >= A58_BLACKOUT)?;
            let Report { cpu, requests_a_second, errors_a_second } = report;
            Some(requests_a_second / (cpu + errors_a_second / requests_a_second))
        };
        let weights: Vec<Option<f64>> = self.0.iter_mut().map(weight).collect();
        let known = || weights.iter().flatten();
        let mean =
            if known().count() == 0 { 1.0 } else { known().sum::<f64>() / known().count() as f64 };
        weights.iter().map(|weight| weight.unwrap_or(mean)).collect()
    }
}
