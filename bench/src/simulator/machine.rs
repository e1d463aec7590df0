//! The model of one backend.

use std::collections::VecDeque;

use rand::RngExt;
use rand::rngs::SmallRng;
use rand_distr::{Exp1, StandardNormal};

/// The simulation's step, in seconds.
pub const STEP: f64 = 0.25;
const STEPS_A_SECOND: usize = 4;
const LAG_STEPS: usize = 2;
const REPORT_NOISE: f64 = 0.03;
pub const SHED_ABOVE: f64 = 0.55;
/// A request keeps one of this many cores busy.
const CORES: f64 = 4.0;

#[derive(Clone, Default)]
pub struct Machine {
    /// The requests a second that would take all its CPU.
    pub capacity: f64,
    pub foreign_cpu: f64,
    /// Seconds that a request waits for something other than CPU.
    pub extra_latency: f64,
    /// What shedding a request costs, as a part of serving it.
    pub shed_cost: f64,
    pub report: Report,
    pub totals: Totals,
    step: Totals,
    /// The latest steps, newest first.
    history: VecDeque<Totals>,
    shed_chance: f64,
    mean_latency: f64,
}

/// What the machine tells gateways.
#[derive(Clone, Copy, Default)]
pub struct Report {
    pub cpu: f64,
    pub requests_a_second: f64,
    pub errors_a_second: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub served: f64,
    pub shed: f64,
}

impl Totals {
    pub fn cpu(self) -> f64 {
        self.cpu_seconds / self.seconds
    }

    pub fn offered(self) -> f64 {
        self.served + self.shed
    }

    pub fn plus(self, other: &Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            cpu_seconds: self.cpu_seconds + other.cpu_seconds,
            served: self.served + other.served,
            shed: self.shed + other.shed,
        }
    }
}

/// What a machine that could serve `limit` does serve of `offered`, when shedding takes CPU too.
pub fn served_of(offered: f64, limit: f64, shed_cost: f64) -> f64 {
    ((limit - shed_cost * offered) / (1.0 - shed_cost)).clamp(0.0, offered)
}

impl Machine {
    pub fn new(capacity: f64) -> Self {
        Self { capacity, shed_cost: 0.1, mean_latency: CORES / capacity, ..Self::default() }
    }

    /// Whether it serves the request, and how long the answer takes.
    pub fn take(&mut self, rng: &mut SmallRng) -> (bool, f64) {
        if self.shed_chance > 0.0 && rng.random::<f64>() < self.shed_chance {
            self.step.shed += 1.0;
            return (false, self.mean_latency * self.shed_cost);
        }
        self.step.served += 1.0;
        (true, self.extra_latency + self.mean_latency * rng.sample::<f64, _>(Exp1))
    }

    pub fn end_step(&mut self, rng: &mut SmallRng) {
        let mut step = std::mem::take(&mut self.step);
        let work = (step.served + step.shed * self.shed_cost) / self.capacity;
        (step.seconds, step.cpu_seconds) = (STEP, (work + self.foreign_cpu * STEP).min(STEP));
        self.totals = self.totals.plus(&step);
        self.history.push_front(step);
        self.history.truncate(STEPS_A_SECOND + LAG_STEPS);
        let second = |age| {
            self.history.iter().skip(age).take(STEPS_A_SECOND).fold(Totals::default(), Totals::plus)
        };

        let now = second(0);
        let offered = (now.offered() / now.seconds).max(f64::MIN_POSITIVE);
        let limit = (SHED_ABOVE - self.foreign_cpu) * self.capacity;
        self.shed_chance = 1.0 - served_of(offered, limit, self.shed_cost) / offered;
        self.mean_latency = CORES / self.capacity / (1.0 - now.cpu().min(0.99));
        if self.history.len() > LAG_STEPS {
            let then = second(LAG_STEPS);
            self.report = Report {
                cpu: then.cpu() * (1.0 + REPORT_NOISE * rng.sample::<f64, _>(StandardNormal)),
                requests_a_second: then.offered() / then.seconds,
                errors_a_second: then.shed / then.seconds,
            };
        }
    }
}
