//! One gateway: a policy, and what it has seen of each machine.

use std::time::Duration;

use lb_algos::ralb::{
    self, Controller, Dispatch, Member, Outcome, Signals, Standing, scaled_weights,
};
use lb_algos::{
    Adaptive, Admission, Fleet, Latency, LeastConn, PeakEwma, Pick, Ralb, Random, Selector, Vnswrr,
    VnswrrConfig, adaptive,
};
use rand::rngs::SmallRng;

use super::machine::{Answer, Machine};
use super::rivals::{A58, C3, StrictPeakEwma};

const RALB_INTERVAL: f64 = 3.0;
/// How often gateways query a monitoring system, in seconds.
pub const QUERY_INTERVAL: u32 = 5;
/// The default of `ralb.prometheus.lag`.
const MONITORING_LAG: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    RoundRobin,
    /// VNSWRR, given each machine's true capacity at the start as its weight.
    Weighted,
    LeastConn,
    Latency,
    Ralb {
        max_ratio: f64,
        reports: Reports,
    },
    Adaptive(Reports),
    PeakEwma,
    C3,
    A58,
}

/// How a gateway learns machines' CPU.
#[derive(Clone, Copy, PartialEq)]
pub enum Reports {
    Never,
    WithResponses,
    /// From a monitoring system, as a mean over this many seconds.
    Monitored {
        range: u32,
        /// The seconds between its scrapes.
        scrape_interval: u32,
    },
}

pub const RALB: Policy = Policy::Ralb { max_ratio: 2.5, reports: Reports::WithResponses };
pub const ADAPTIVE: Policy = Policy::Adaptive(Reports::WithResponses);

impl Policy {
    pub fn name(self) -> &'static str {
        match self {
            Self::RoundRobin => "round_robin",
            Self::Weighted => "vnswrr, true weights",
            Self::LeastConn => "least_conn",
            Self::Latency => "latency",
            Self::Ralb { .. } => "ralb",
            Self::Adaptive(Reports::Never) => "adaptive, no reports",
            Self::Adaptive(_) => "adaptive",
            Self::PeakEwma => "peak EWMA",
            Self::C3 => "C3",
            Self::A58 => "gRPC's A58",
        }
    }

    pub fn reports(self) -> Reports {
        match self {
            Self::Ralb { reports, .. } | Self::Adaptive(reports) => reports,
            _ => Reports::Never,
        }
    }
}

enum Balancer {
    Fixed(Box<dyn Selector>),
    Ralb(Ralb, Controller, Vec<Signals>),
    Adaptive(Adaptive),
    PeakEwma(Random, StrictPeakEwma),
    C3(Random, C3),
    A58(Ralb, A58),
}

enum Request {
    Plain,
    Ralb(ralb::Pending),
    Adaptive(adaptive::Request),
}

pub struct Gateway {
    balancer: Balancer,
    reports: Reports,
    in_flight: Vec<u32>,
    /// Empty unless the policy is `latency`.
    latencies: Vec<PeakEwma>,
    requests: slab::Slab<Request>,
}

struct View<'a>(&'a Gateway, &'a [Machine]);

impl Fleet for View<'_> {
    fn admission(&self, index: usize) -> Admission {
        if self.1[index].is_absent { Admission::Refused } else { Admission::Full }
    }

    fn in_flight(&self, index: usize) -> u32 {
        self.0.in_flight[index]
    }

    fn latency(&self, index: usize) -> Option<Duration> {
        self.0.latencies[index].estimate()
    }
}

impl Gateway {
    pub fn new(policy: Policy, machines: &[Machine], gateways: usize, rng: &mut SmallRng) -> Self {
        let (count, weights): (_, Vec<_>) =
            (machines.len(), machines.iter().map(|machine| machine.weight).collect());
        let cycle = |weights: &[u32], rng| {
            Balancer::Fixed(Box::new(Vnswrr::new(weights, VnswrrConfig::default(), rng)))
        };
        let balancer = match policy {
            Policy::RoundRobin => cycle(&weights, rng),
            Policy::Weighted => cycle(
                &machines
                    .iter()
                    .map(|machine| (5.0 * machine.capacity()).round() as u32)
                    .collect::<Vec<_>>(),
                rng,
            ),
            Policy::LeastConn => Balancer::Fixed(Box::new(LeastConn::new(&weights))),
            Policy::Latency => Balancer::Fixed(Box::new(Latency::new(&weights))),
            Policy::Ralb { max_ratio, reports } => {
                let mut controller = Controller::default();
                controller.max_ratio = max_ratio;
                controller.lag = lag_of(reports).as_secs_f64() / f64::from(QUERY_INTERVAL);
                let signals = machines.iter().map(|_| Signals::default()).collect();
                Balancer::Ralb(Ralb::new(&weights, Dispatch::Smooth, rng), controller, signals)
            }
            Policy::Adaptive(_) => Balancer::Adaptive(Adaptive::new(&weights, rng)),
            Policy::PeakEwma => {
                Balancer::PeakEwma(Random::new(&weights), StrictPeakEwma::new(count))
            }
            Policy::C3 => Balancer::C3(Random::new(&weights), C3::new(count, gateways)),
            Policy::A58 => {
                Balancer::A58(Ralb::new(&weights, Dispatch::Smooth, rng), A58::new(count))
            }
        };
        let latencies = machines
            .iter()
            .filter(|_| policy == Policy::Latency)
            .map(|_| PeakEwma::default())
            .collect();
        Self {
            balancer,
            reports: policy.reports(),
            in_flight: vec![0; count],
            latencies,
            requests: slab::Slab::new(),
        }
    }

    /// The seconds between its updates.
    pub fn interval(&self) -> f64 {
        if matches!(self.balancer, Balancer::Ralb(..)) { RALB_INTERVAL } else { 1.0 }
    }

    /// RALB's factor for each machine.
    pub fn factors(&self) -> Vec<f64> {
        match &self.balancer {
            Balancer::Ralb(.., signals) => signals.iter().map(Signals::factor).collect(),
            _ => Vec::new(),
        }
    }

    /// The machine for a request, and the slot to hand back with its answer.
    pub fn send(
        &mut self,
        machines: &[Machine],
        now: f64,
        rng: &mut SmallRng,
    ) -> Option<(usize, u32)> {
        let view = View(self, machines);
        let mut pick = |selector: &dyn Selector| selector.pick(Pick::first(&view, rng));
        let mut cheapest = |count, draws: &Random, cost: &dyn Fn(usize, f64) -> f64| {
            let drawn = (0..count).filter_map(|_| pick(draws));
            let costed = drawn.map(|index| (cost(index, self.in_flight[index].into()), index));
            costed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, index)| index)
        };
        let index = match &self.balancer {
            Balancer::PeakEwma(draws, rival) => {
                cheapest(2, draws, &|index, load| rival.cost(index, load, now))
            }
            Balancer::C3(draws, rival) => {
                cheapest(3, draws, &|index, load| rival.cost(index, load))
            }
            Balancer::Fixed(selector) => pick(&**selector),
            Balancer::Ralb(selector, ..) | Balancer::A58(selector, _) => pick(selector),
            Balancer::Adaptive(selector) => pick(selector),
        }?;
        self.in_flight[index] += 1;
        let slot = self.requests.insert(match &self.balancer {
            Balancer::Ralb(.., signals) => Request::Ralb(signals[index].begin()),
            Balancer::Adaptive(selector) => Request::Adaptive(selector.begin(index)?),
            _ => Request::Plain,
        });
        Some((index, slot as u32))
    }

    pub fn receive(&mut self, slot: u32, answer: &Answer<'_>) {
        let (index, latency) = (answer.index, Duration::from_secs_f64(answer.latency));
        let outcome = if answer.is_served { Outcome::Served } else { Outcome::Failed };
        self.in_flight[index] -= 1;
        if let Some(own) = self.latencies.get(index) {
            own.observe(Duration::from_secs_f64(answer.now), latency, answer.is_served);
        }
        match (&mut self.balancer, self.requests.remove(slot as usize)) {
            (Balancer::Ralb(.., signals), Request::Ralb(pending)) => {
                signals[index].end(pending, outcome)
            }
            (_, Request::Adaptive(request)) => request.end(outcome, latency, 0),
            (Balancer::PeakEwma(_, rival), _) => rival.receive(answer),
            (Balancer::C3(_, rival), _) => rival.receive(answer),
            (Balancer::A58(_, rival), _) => rival.receive(answer),
            _ => {}
        }
        if self.reports == Reports::WithResponses {
            self.report(index, answer.machine.report.cpu);
        }
    }

    pub fn report(&self, index: usize, cpu: f64) {
        match &self.balancer {
            Balancer::Ralb(.., signals) => signals[index].report_cpu(cpu),
            Balancer::Adaptive(selector) => selector
                .history(index)
                .iter()
                .for_each(|history| history.report_cpu(cpu, lag_of(self.reports))),
            _ => {}
        }
    }

    pub fn update(&mut self, now: f64, rng: &mut SmallRng) {
        match &mut self.balancer {
            Balancer::Ralb(selector, controller, signals) => {
                controller.update(
                    &signals
                        .iter()
                        .map(|own| Member::new(own, 1, Standing::Steered))
                        .collect::<Vec<_>>(),
                );
                let factors: Vec<_> = signals.iter().map(Signals::factor).collect();
                *selector = selector.reweighted(&scaled_weights(&factors), rng);
            }
            Balancer::A58(selector, rival) => {
                *selector = selector.reweighted(&scaled_weights(&rival.weights(now)), rng)
            }
            Balancer::Adaptive(selector) => selector.update(Duration::from_secs(1), rng),
            _ => {}
        }
    }
}

fn lag_of(reports: Reports) -> Duration {
    if matches!(reports, Reports::Monitored { .. }) { MONITORING_LAG } else { Duration::ZERO }
}
