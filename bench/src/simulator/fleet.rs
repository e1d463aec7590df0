//! Gateways and machines together, one request at a time.

use std::collections::{BinaryHeap, VecDeque};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};

use super::gateway::{Gateway, Policy, QUERY_INTERVAL, Reports};
use super::machine::{Answer, Job, Machine, TICK, Totals};
use super::timeline::Due;

const ROUND_TRIP: f64 = 0.001;

/// Requests come at random, and their work is log-normal.
#[derive(Clone, Copy)]
pub struct Traffic {
    /// In all.
    pub requests_a_second: f64,
    /// In seconds of a core whose speed is 1.
    pub mean_work: f64,
    pub sigma: f64,
}

impl Traffic {
    /// Requests so short that a machine with 4 cores of speed 1 can serve 500 a second.
    pub fn of_short_requests(requests_a_second: f64) -> Self {
        Self { requests_a_second, mean_work: 0.008, sigma: 0.5 }
    }
}

/// Changes machines before each tick, given the time.
pub type Disturbance = fn(&mut [Machine], f64, &mut SmallRng);

enum Event {
    /// It is void if the machine has changed since.
    Done(usize),
    Answer(usize, Job),
    Update(usize),
    Tick,
}

pub struct Fleet {
    pub machines: Vec<Machine>,
    pub gateways: Vec<Gateway>,
    pub traffic: Traffic,
    pub disturbance: Disturbance,
    /// Those of the requests served, while they are being measured.
    latencies: Option<Vec<f64>>,
    reports: Reports,
    /// Each machine's totals at the monitoring system's latest scrapes, newest first.
    scrapes: VecDeque<Vec<Totals>>,
    events: BinaryHeap<Due<Event>>,
    /// The time of each machine's `Event::Done`.
    next_done: Vec<f64>,
    now: f64,
    ticks: u32,
    /// Apart, so that every policy meets the same requests and the same disturbances.
    traffic_rng: SmallRng,
    disturbance_rng: SmallRng,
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
        traffic: Traffic,
        policy: Policy,
        gateways: usize,
        seed: u64,
    ) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let [traffic_rng, disturbance_rng] = [(); 2].map(|()| SmallRng::from_rng(&mut rng));
        let gateways: Vec<_> =
            (0..gateways).map(|_| Gateway::new(policy, &machines, gateways, &mut rng)).collect();
        let updates = (gateways.iter().enumerate()).map(|(index, gateway)| {
            Due(gateway.interval() * rng.random::<f64>(), Event::Update(index))
        });
        Self {
            events: updates.chain([Due(TICK, Event::Tick)]).collect(),
            next_done: vec![f64::INFINITY; machines.len()],
            machines,
            gateways,
            traffic,
            disturbance: |_, _, _| {},
            latencies: None,
            reports: policy.reports(),
            scrapes: VecDeque::new(),
            now: 0.0,
            ticks: 0,
            traffic_rng,
            disturbance_rng,
            rng,
        }
    }

    pub fn run(&mut self, seconds: u32) -> Stretch {
        let before: Vec<_> = self.machines.iter().map(|machine| machine.totals).collect();
        let end = self.now + f64::from(seconds);
        while self.now < end {
            let gap = self.traffic_rng.sample::<f64, _>(Exp1) / self.traffic.requests_a_second;
            let arrival = (self.now + gap).min(end);
            while self.events.peek().is_some_and(|next| next.0 <= arrival) {
                let Some(Due(at, event)) = self.events.pop() else { break };
                self.now = at;
                self.handle(event);
            }
            self.now = arrival;
            if arrival < end {
                self.send();
            }
        }
        self.machines.iter_mut().for_each(|machine| machine.advance(end));
        Stretch(
            self.machines
                .iter()
                .zip(&before)
                .map(|(machine, before)| machine.totals.since(before))
                .collect(),
        )
    }

    /// As [`Self::run`], with the p99 of the requests served, in seconds.
    pub fn measure(&mut self, seconds: u32) -> (Stretch, f64) {
        self.latencies = Some(Vec::new());
        let (stretch, mut latencies) =
            (self.run(seconds), self.latencies.take().unwrap_or_default());
        let rank = latencies.len() * 99 / 100;
        (stretch, *latencies.select_nth_unstable_by(rank, f64::total_cmp).1)
    }

    fn send(&mut self) {
        let Traffic { mean_work, sigma, .. } = self.traffic;
        let normal: f64 = self.traffic_rng.sample(StandardNormal);
        let work = mean_work * (sigma * normal - sigma * sigma / 2.0).exp();
        let gateway = self.traffic_rng.random_range(0..self.gateways.len());
        let Some((index, slot)) =
            self.gateways[gateway].send(&self.machines, self.now, &mut self.rng)
        else {
            return;
        };
        let job = Job { gateway: gateway as u32, slot, sent: self.now, is_served: false };
        self.machines[index].advance(self.now);
        match self.machines[index].take(job, work, &mut self.rng) {
            Some(job) => self.events.push(Due(self.now + ROUND_TRIP, Event::Answer(index, job))),
            None => self.reschedule(index),
        }
    }

    fn reschedule(&mut self, index: usize) {
        let due = self.machines[index].next_done();
        // An event that comes early only makes the machine look again.
        if due < self.next_done[index] {
            self.next_done[index] = due;
            self.events.push(Due(due, Event::Done(index)));
        }
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Done(index) if self.next_done[index] == self.now => {
                let machine = &mut self.machines[index];
                machine.advance(self.now);
                if machine.next_done() <= self.now + 1e-9
                    && let Some(job) = machine.finish()
                {
                    self.events
                        .push(Due(self.now + machine.wait + ROUND_TRIP, Event::Answer(index, job)));
                }
                self.next_done[index] = f64::INFINITY;
                self.reschedule(index);
            }
            Event::Done(_) => {}
            Event::Answer(index, Job { gateway, slot, sent, is_served }) => {
                let latency = self.now - sent;
                if let Some(latencies) = self.latencies.as_mut().filter(|_| is_served) {
                    latencies.push(latency);
                }
                let answer = Answer {
                    index,
                    machine: &self.machines[index],
                    is_served,
                    latency,
                    now: self.now,
                };
                self.gateways[gateway as usize].receive(slot, &answer);
            }
            Event::Update(index) => {
                let gateway = &mut self.gateways[index];
                gateway.update(self.now, &mut self.rng);
                self.events.push(Due(self.now + gateway.interval(), Event::Update(index)));
            }
            Event::Tick => self.tick(),
        }
    }

    fn tick(&mut self) {
        self.ticks += 1;
        self.events.push(Due(f64::from(self.ticks + 1) * TICK, Event::Tick));
        for machine in &mut self.machines {
            machine.advance(self.now);
            machine.tick(self.traffic.mean_work, &mut self.rng);
        }
        (self.disturbance)(&mut self.machines, self.now, &mut self.disturbance_rng);
        (0..self.machines.len()).for_each(|index| self.reschedule(index));
        if let Reports::Monitored { range, scrape_interval } = self.reports {
            self.monitor(range, scrape_interval);
        }
    }

    /// As Prometheus answers `rate(cpu_seconds[range])`: from the first and last scrapes in the range.
    fn monitor(&mut self, range: u32, scrape_interval: u32) {
        let is_due =
            |interval: u32| self.ticks.is_multiple_of((f64::from(interval) / TICK).round() as u32);
        if is_due(scrape_interval) {
            self.scrapes.push_front(self.machines.iter().map(|machine| machine.totals).collect());
            self.scrapes.truncate((range / scrape_interval) as usize);
        }
        if is_due(QUERY_INTERVAL) && self.scrapes.len() > 1 {
            let (last, first) = (&self.scrapes[0], &self.scrapes[self.scrapes.len() - 1]);
            for (index, (last, first)) in last.iter().zip(first).enumerate() {
                self.gateways
                    .iter()
                    .for_each(|gateway| gateway.report(index, last.since(first).cpu()));
            }
        }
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

    /// How far each machine is from the mean CPU, in points.
    fn gaps(&self) -> impl Iterator<Item = f64> {
        let mean = self.whole().cpu();
        self.0.iter().map(move |machine| 100.0 * (machine.cpu() - mean).abs())
    }

    pub fn worst_gap(&self) -> f64 {
        self.gaps().fold(0.0, f64::max)
    }

    /// The standard deviation of the machines' CPU, in points.
    pub fn cpu_deviation(&self) -> f64 {
        (self.gaps().map(|gap| gap * gap).sum::<f64>() / self.0.len() as f64).sqrt()
    }
}
