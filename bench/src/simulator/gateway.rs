//! One gateway: a policy, and what it has seen of each machine.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use lb_algos::ralb::{Controller, Dispatch, Member, Outcome, Signals, Standing, scaled_weights};
use lb_algos::{
    Admission, Fleet, Latency, LeastConn, PeakEwma, Pick, Ralb, Random, RoundRobin, Selector,
};
use rand::RngExt;
use rand::rngs::SmallRng;

use super::machine::{Machine, Report, STEP};

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    RoundRobin,
    Random,
    LeastConn,
    Latency,
    Ralb {
        max_ratio: f64,
        dispatch: Dispatch,
    },
    /// gRPC's and Envoy's weighted round robin, with the defaults of gRFC A58.
    A58,
}

pub const RALB: Policy = Policy::Ralb { max_ratio: 2.5, dispatch: Dispatch::Smooth };
const RALB_INTERVAL: f64 = 3.0;
const A58_INTERVAL: f64 = 1.0;
const A58_BLACKOUT: f64 = 10.0;
const A58_EXPIRY: f64 = 180.0;

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::RoundRobin => "round_robin",
            Self::Random => "random",
            Self::LeastConn => "least_conn",
            Self::Latency => "latency",
            Self::Ralb { dispatch: Dispatch::Random, .. } => "ralb, random dispatch",
            Self::Ralb { .. } => "ralb",
            Self::A58 => "gRPC's A58",
        }
    }
}

#[derive(Default)]
struct View {
    signals: Signals,
    latency: PeakEwma,
    in_flight: u32,
    /// For A58: the latest report, when it came, and since when reports have been coming.
    latest: Option<(Report, f64, f64)>,
}

struct Views(Vec<View>);

impl Fleet for Views {
    fn admission(&self, _: usize) -> Admission {
        Admission::Full
    }

    fn in_flight(&self, index: usize) -> u32 {
        self.0[index].in_flight
    }

    fn latency(&self, index: usize) -> Option<Duration> {
        self.0[index].latency.estimate()
    }
}

struct Answer {
    machine: usize,
    is_served: bool,
    latency: f64,
}

pub struct Gateway {
    policy: Policy,
    selector: Rc<dyn Selector>,
    /// The same selector, for the policies that change weights.
    dealer: Rc<Ralb>,
    views: Views,
    /// For the policies that look at requests in flight: answers on their way, by the bits of their time.
    awaited: BTreeMap<u64, Answer>,
    next_update: f64,
}

impl Gateway {
    pub fn new(policy: Policy, machines: usize, rng: &mut SmallRng) -> Self {
        let weights = vec![1; machines];
        let dispatch =
            if let Policy::Ralb { dispatch, .. } = policy { dispatch } else { Dispatch::Smooth };
        let dealer = Rc::new(Ralb::new(&weights, dispatch, rng));
        let selector: Rc<dyn Selector> = match policy {
            Policy::RoundRobin => Rc::new(RoundRobin::new(&weights, rng)),
            Policy::Random => Rc::new(Random::new(&weights)),
            Policy::LeastConn => Rc::new(LeastConn::new(&weights)),
            Policy::Latency => Rc::new(Latency::new(&weights)),
            Policy::Ralb { .. } | Policy::A58 => dealer.clone(),
        };
        let views = Views((0..machines).map(|_| View::default()).collect());
        Self {
            policy,
            selector,
            dealer,
            views,
            awaited: BTreeMap::new(),
            next_update: rng.random_range(0.0..RALB_INTERVAL),
        }
    }

    /// RALB's factor for each machine.
    pub fn factors(&self) -> Vec<f64> {
        self.views.0.iter().map(|view| view.signals.factor()).collect()
    }

    /// Sends `requests` in the step that starts at `start`, and gives `served` each success's latency.
    pub fn step(
        &mut self,
        start: f64,
        requests: usize,
        machines: &mut [Machine],
        rng: &mut SmallRng,
        served: &mut impl FnMut(f64),
    ) {
        if start >= self.next_update {
            self.reweigh(start, rng);
        }
        for request in 0..requests {
            let now = start + STEP * request as f64 / requests as f64;
            self.receive_until(now);
            let Some(machine) = self.selector.pick(Pick::first(&self.views, rng)) else { return };
            let (is_served, latency) = machines[machine].take(rng);
            if is_served {
                served(latency);
            }
            let (view, report) = (&mut self.views.0[machine], machines[machine].report);
            match self.policy {
                Policy::RoundRobin | Policy::Random => {}
                Policy::LeastConn | Policy::Latency => {
                    view.in_flight += 1;
                    self.awaited
                        .insert((now + latency).to_bits(), Answer { machine, is_served, latency });
                }
                // Answers take milliseconds and these two work in seconds, so they get them at once.
                Policy::Ralb { .. } => {
                    let pending = view.signals.begin();
                    view.signals
                        .end(pending, if is_served { Outcome::Served } else { Outcome::Failed });
                    view.signals.report_cpu(report.cpu);
                }
                Policy::A58 if report.requests_a_second > 0.0 => {
                    view.latest = Some((report, now, view.latest.map_or(now, |(.., since)| since)));
                }
                Policy::A58 => {}
            }
        }
    }

    fn receive_until(&mut self, now: f64) {
        while let Some(next) =
            self.awaited.first_entry().filter(|next| *next.key() <= now.to_bits())
        {
            let (at, Answer { machine, is_served, latency }) = next.remove_entry();
            let view = &mut self.views.0[machine];
            view.in_flight -= 1;
            let [at, latency] = [f64::from_bits(at), latency].map(Duration::from_secs_f64);
            view.latency.observe(at, latency, is_served);
        }
    }

    fn reweigh(&mut self, now: f64, rng: &mut SmallRng) {
        let (weights, interval) = match self.policy {
            Policy::Ralb { max_ratio, .. } => {
                let mut controller = Controller::default();
                controller.max_ratio = max_ratio;
                let members = self
                    .views
                    .0
                    .iter()
                    .map(|view| Member::new(&view.signals, 1, Standing::Steered));
                controller.update(&members.collect::<Vec<_>>());
                (self.factors(), RALB_INTERVAL)
            }
            Policy::A58 => (self.a58_weights(now), A58_INTERVAL),
            _ => return,
        };
        self.dealer = Rc::new(self.dealer.reweighted(&scaled_weights(&weights), rng));
        self.selector = self.dealer.clone();
        self.next_update += interval;
    }

    /// `qps / (utilization + eps / qps)`; a machine without a usable weight gets the mean.
    fn a58_weights(&mut self, now: f64) -> Vec<f64> {
        let weight = |view: &mut View| {
            view.latest.take_if(|&mut (_, at, _)| now - at > A58_EXPIRY);
            let (report, ..) = view.latest.filter(|&(.., since)| now - since >= A58_BLACKOUT)?;
            let Report { cpu, requests_a_second, errors_a_second } = report;
            Some(requests_a_second / (cpu + errors_a_second / requests_a_second))
        };
        let weights: Vec<Option<f64>> = self.views.0.iter_mut().map(weight).collect();
        let known = || weights.iter().flatten();
        let mean =
            if known().count() == 0 { 1.0 } else { known().sum::<f64>() / known().count() as f64 };
        weights.iter().map(|weight| weight.unwrap_or(mean)).collect()
    }
}
