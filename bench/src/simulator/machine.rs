//! The model of one backend: cores that its requests share equally.

use std::collections::{BinaryHeap, VecDeque};

use rand::RngExt;
use rand::rngs::SmallRng;
use rand_distr::StandardNormal;

use super::timeline::Due;

/// How often a machine measures itself, in seconds.
pub const TICK: f64 = 0.1;
const TICKS_A_SECOND: usize = 10;
const REPORT_AGE_TICKS: usize = 5;
const REPORT_NOISE: f64 = 0.03;
/// Past this many requests a core, it refuses more.
const QUEUE_A_CORE: f64 = 16.0;
pub const THROTTLE_ABOVE: f64 = 0.55;

#[derive(Clone, Default)]
pub struct Machine {
    /// As configured in the gateways.
    pub weight: u32,
    pub cores: f64,
    /// Of each core. At 0 the machine is paused.
    pub speed: f64,
    /// The part of its cores that other programs take.
    pub foreign_cpu: f64,
    /// Seconds that a request waits for something other than CPU.
    pub wait: f64,
    /// The share of its requests that it fails at once.
    pub failing: f64,
    /// If set, it sheds what would take it past 55% CPU, at this part of the cost of serving it.
    pub throttling: Option<f64>,
    /// The ticks that are left of a pause.
    pub paused_for: u32,
    /// It has not joined yet.
    pub is_absent: bool,
    pub report: Report,
    /// Since the start.
    pub totals: Totals,
    /// `totals` at the latest ticks, newest first.
    history: VecDeque<Totals>,
    /// By the value of `progress` at which each is done.
    running: BinaryHeap<Due<Job>>,
    /// The work that a request running since the start would have had.
    progress: f64,
    shed_chance: f64,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub gateway: u32,
    /// The gateway's own number for the request.
    pub slot: u32,
    pub sent: f64,
    pub is_served: bool,
}

/// What the machine tells gateways: means over a second, half a second old.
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
    pub failed: f64,
}

impl Totals {
    pub fn cpu(self) -> f64 {
        self.cpu_seconds / self.seconds
    }

    pub fn offered(self) -> f64 {
        self.served + self.failed
    }

    pub fn plus(self, other: &Self) -> Self {
        self.with(other, 1.0)
    }

    pub fn since(self, earlier: &Self) -> Self {
        self.with(earlier, -1.0)
    }

    fn with(self, other: &Self, sign: f64) -> Self {
        Self {
            seconds: self.seconds + sign * other.seconds,
            cpu_seconds: self.cpu_seconds + sign * other.cpu_seconds,
            served: self.served + sign * other.served,
            failed: self.failed + sign * other.failed,
        }
    }
}

/// What a machine that could serve `limit` does serve of `offered`, when shedding takes CPU too.
pub fn served_of(offered: f64, limit: f64, shed_cost: f64) -> f64 {
    ((limit - shed_cost * offered) / (1.0 - shed_cost)).clamp(0.0, offered)
}

/// A machine's answer to one request, as it reaches the gateway.
pub struct Answer<'a> {
    pub index: usize,
    pub machine: &'a Machine,
    pub is_served: bool,
    pub latency: f64,
    pub now: f64,
}

impl Machine {
    pub fn new(cores: f64, speed: f64) -> Self {
        Self { weight: 1, cores, speed, history: [Totals::default()].into(), ..Self::default() }
    }

    /// One that can serve that many short requests a second.
    pub fn serving(requests_a_second: f64) -> Self {
        Self::new(4.0, requests_a_second / 500.0)
    }

    /// The seconds of work that it can do for the pool in a second.
    pub fn capacity(&self) -> f64 {
        self.free_cores() * self.speed
    }

    pub fn queue(&self) -> f64 {
        self.running.len() as f64
    }

    fn free_cores(&self) -> f64 {
        self.cores * (1.0 - self.foreign_cpu)
    }

    fn pace(&self) -> f64 {
        self.speed * (self.free_cores() / self.queue()).min(1.0)
    }

    /// Call it before anything about the machine changes.
    pub fn advance(&mut self, now: f64) {
        let elapsed = now - self.totals.seconds;
        let busy = if self.speed > 0.0 { self.queue().min(self.free_cores()) } else { 0.0 };
        self.progress += elapsed * self.pace();
        self.totals.cpu_seconds += elapsed * (self.foreign_cpu + busy / self.cores);
        self.totals.seconds = now;
    }

    /// Gives the job back if it is refused at once.
    pub fn take(&mut self, mut job: Job, mut work: f64, rng: &mut SmallRng) -> Option<Job> {
        let mut happens = |chance| chance > 0.0 && rng.random::<f64>() < chance;
        let is_refused = self.queue() >= QUEUE_A_CORE * self.cores || happens(self.failing);
        job.is_served = !is_refused && !happens(self.shed_chance);
        if job.is_served {
            self.totals.served += 1.0;
        } else {
            self.totals.failed += 1.0;
            work *= self.throttling.unwrap_or_default();
        }
        if !is_refused {
            self.running.push(Due(self.progress + work, job));
        }
        is_refused.then_some(job)
    }

    /// When the next job will be done, if nothing changes.
    pub fn next_done(&self) -> f64 {
        let first = self.running.peek().filter(|_| self.speed > 0.0);
        first.map_or(f64::INFINITY, |first| {
            self.totals.seconds + (first.0 - self.progress).max(0.0) / self.pace()
        })
    }

    pub fn finish(&mut self) -> Option<Job> {
        self.running.pop().map(|first| first.1)
    }

    /// `mean_work` is that of a request.
    pub fn tick(&mut self, mean_work: f64, rng: &mut SmallRng) {
        self.history.push_front(self.totals);
        self.history.truncate(TICKS_A_SECOND + REPORT_AGE_TICKS + 1);
        let oldest = self.history.len() - 1;
        let second =
            |age: usize| self.history[age].since(&self.history[oldest.min(age + TICKS_A_SECOND)]);
        if let Some(shed_cost) = self.throttling {
            let offered = (second(0).offered() / second(0).seconds).max(f64::MIN_POSITIVE);
            let limit = (THROTTLE_ABOVE - self.foreign_cpu) * self.cores * self.speed / mean_work;
            self.shed_chance = 1.0 - served_of(offered, limit, shed_cost) / offered;
        }
        if oldest > REPORT_AGE_TICKS {
            let then = second(REPORT_AGE_TICKS);
            self.report = Report {
                // 0 would mean that there is no report.
                cpu: then.cpu().max(0.001)
                    * (1.0 + REPORT_NOISE * rng.sample::<f64, _>(StandardNormal)),
                requests_a_second: then.offered() / then.seconds,
                errors_a_second: then.failed / then.seconds,
            };
        }
    }
}
