//! Gateways and machines together, through time.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Poisson;

use super::gateway::{Gateway, Policy};
use super::machine::{Machine, STEP, Totals};

pub struct Fleet {
    pub machines: Vec<Machine>,
    pub gateways: Vec<Gateway>,
    /// In all.
    pub requests_a_second: f64,
    /// Set it to collect the latency of each request served.
    pub latencies: Option<Vec<f64>>,
    now: f64,
    rng: SmallRng,
}

/// What each machine did in a stretch of time.
pub struct Stretch(pub Vec<Totals>);

/// Speeds spread evenly within `spread` either side of `mean`.
pub fn speeds(count: usize, mean: f64, spread: f64) -> impl Iterator<Item = f64> {
    (0..count)
        .map(move |index| mean * (1.0 + spread * (2.0 * index as f64 / (count - 1) as f64 - 1.0)))
}

impl Fleet {
    pub fn new(
        machines: Vec<Machine>,
        policy: Policy,
        gateways: usize,
        requests_a_second: f64,
    ) -> Self {
        let mut rng = SmallRng::seed_from_u64(1);
        let gateways =
            (0..gateways).map(|_| Gateway::new(policy, machines.len(), &mut rng)).collect();
        Self { machines, gateways, requests_a_second, latencies: None, now: 0.0, rng }
    }

    pub fn reseed(&mut self, seed: u64) {
        self.rng = SmallRng::seed_from_u64(seed);
    }

    pub fn run(&mut self, seconds: u32) -> Stretch {
        let arrivals =
            Poisson::new(self.requests_a_second * STEP / self.gateways.len() as f64).ok();
        let mut served = |latency| self.latencies.iter_mut().for_each(|all| all.push(latency));
        for _ in 0..(f64::from(seconds) / STEP) as u32 {
            for gateway in &mut self.gateways {
                let requests = arrivals.map_or(0.0, |arrivals| self.rng.sample(arrivals)) as usize;
                gateway.step(self.now, requests, &mut self.machines, &mut self.rng, &mut served);
            }
            self.machines.iter_mut().for_each(|machine| machine.end_step(&mut self.rng));
            self.now += STEP;
        }
        Stretch(
            self.machines.iter_mut().map(|machine| std::mem::take(&mut machine.totals)).collect(),
        )
    }
}

impl Stretch {
    pub fn joined<'a>(stretches: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sums = Vec::new();
        for Self(machines) in stretches {
            sums.resize(machines.len(), Totals::default());
            sums.iter_mut().zip(machines).for_each(|(sum, more)| *sum = sum.plus(more));
        }
        Self(sums)
    }

    pub fn whole(&self) -> Totals {
        self.0.iter().fold(Totals::default(), Totals::plus)
    }

    pub fn served_a_second(&self) -> f64 {
        self.whole().served / self.0[0].seconds
    }

    /// A machine's part of the requests, in percent.
    pub fn share(&self, machine: usize) -> f64 {
        100.0 * self.0[machine].offered() / self.whole().offered()
    }

    /// How far the machine furthest from the mean CPU is from it, in points.
    pub fn worst_gap(&self) -> f64 {
        let mean = self.whole().cpu();
        self.0.iter().map(|machine| 100.0 * (machine.cpu() - mean).abs()).fold(0.0, f64::max)
    }
}
