//! The situations in which policies are compared, and one run of each.

use rand::RngExt;

use super::fleet::{Disturbance, Fleet, Stretch, Traffic};
use super::gateway::Policy;
use super::machine::{Machine, THROTTLE_ABOVE, TICK};

const MEAN_WORK: f64 = 0.04;
const WARM_UP: u32 = 20;
const MEASURED: u32 = 30;
const CRAWL: f64 = 0.1;
const PAUSE_TICKS: u32 = 3;

pub struct Scenario {
    pub name: &'static str,
    machines: usize,
    /// Given its index and an ordinary machine.
    machine: fn(usize, &mut Machine),
    disturbance: Disturbance,
    sigma: f64,
}

const EQUAL: Scenario = Scenario {
    name: "equal machines",
    machines: 100,
    machine: |_, _| {},
    disturbance: |_, _, _| {},
    sigma: 0.5,
};
const UNEQUAL: Scenario = Scenario {
    name: "speeds 0.6, 1 and 1.4",
    machine: |index, m| m.speed = [0.6, 1.0, 1.4][index % 3],
    ..EQUAL
};
pub const FAILING: &str = "5% fail half their requests";

pub const CORE: [Scenario; 10] = [
    EQUAL,
    UNEQUAL,
    Scenario {
        name: "one at speed 0.1",
        machine: |index, m| m.speed = if index == 0 { CRAWL } else { 1.0 },
        ..EQUAL
    },
    Scenario { name: "20% carry 50% foreign CPU", machine: with_foreign_load, ..EQUAL },
    Scenario {
        name: "that load moves every 3 s",
        machine: with_foreign_load,
        disturbance: |machines, now, _| {
            let turn = (now / 3.0) as usize;
            machines
                .iter_mut()
                .enumerate()
                .for_each(|(index, m)| with_foreign_load(index + turn, m));
        },
        ..EQUAL
    },
    Scenario { name: "10% wait 200 ms for a disk", machine: with_slow_disk, ..EQUAL },
    Scenario {
        name: "300 ms pauses, about every 10 s",
        disturbance: |machines, _, rng| {
            for machine in machines {
                machine.paused_for = machine.paused_for.saturating_sub(1);
                if rng.random_bool(TICK / 10.0) {
                    machine.paused_for = PAUSE_TICKS;
                }
                machine.speed = f64::from(machine.paused_for == 0);
            }
        },
        ..EQUAL
    },
    Scenario {
        name: FAILING,
        machine: |index, m| m.failing = if index % 20 == 0 { 0.5 } else { 0.0 },
        ..EQUAL
    },
    Scenario { name: "heavy tail (sigma 1.5)", sigma: 1.5, ..EQUAL },
    Scenario {
        name: "20% join cold, and warm for 15 s",
        machine: |index, m| m.is_absent = index % 5 == 0,
        disturbance: |machines, now, _| {
            let age = now - f64::from(WARM_UP);
            for machine in machines.iter_mut().step_by(5) {
                (machine.is_absent, machine.speed) =
                    (age < 0.0, (0.3 + 0.7 * age / 15.0).clamp(0.3, 1.0));
            }
        },
        ..EQUAL
    },
];

pub const THROTTLING: Scenario = Scenario {
    name: "unequal, and throttling above 55% CPU",
    machine: |index, m| (m.speed, m.throttling) = (0.7 + 0.6 * index as f64 / 99.0, Some(0.15)),
    ..EQUAL
};
pub const THIN: Scenario = Scenario { name: "2,000 unequal machines", machines: 2_000, ..UNEQUAL };
pub const CORE_COUNTS: Scenario = Scenario {
    name: "2, 4 and 16 cores",
    machines: 60,
    machine: |index, m| m.cores = [2.0, 4.0, 16.0][index % 3],
    ..EQUAL
};
pub const FIVE: Scenario = Scenario {
    name: "five machines, one with a slow disk",
    machines: 5,
    machine: with_slow_disk,
    ..EQUAL
};
pub const RECOVERY: Scenario = Scenario {
    name: "20% have just recovered from a slow disk",
    disturbance: |machines, now, _| {
        let wait = if now < f64::from(WARM_UP) { 0.2 } else { 0.0 };
        machines.iter_mut().step_by(5).for_each(|machine| machine.wait = wait);
    },
    ..EQUAL
};

/// A policy does right to leave such a machine idle, so its CPU says nothing about evenness.
fn is_faulty(machine: &Machine) -> bool {
    machine.wait > 0.0 || machine.failing > 0.0 || machine.speed == CRAWL
}

fn with_foreign_load(index: usize, machine: &mut Machine) {
    machine.foreign_cpu = if index.is_multiple_of(5) { 0.5 } else { 0.0 };
}

fn with_slow_disk(index: usize, machine: &mut Machine) {
    machine.wait = if index.is_multiple_of(10) { 0.2 } else { 0.0 };
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub scenario: &'a Scenario,
    /// As a part of what the machines that serve from the start can do.
    pub load: f64,
    pub gateways: usize,
}

#[derive(Clone, Copy)]
pub struct Measures {
    /// Of the requests served, in seconds.
    pub p99: f64,
    /// In percent.
    pub errors: f64,
    pub cpu_deviation: f64,
}

impl Cell<'_> {
    fn machines_and_traffic(self) -> (Vec<Machine>, Traffic) {
        let Scenario { machines, machine, sigma, .. } = *self.scenario;
        let mut machines = vec![Machine::new(4.0, 1.0); machines];
        machines.iter_mut().enumerate().for_each(|(index, own)| machine(index, own));
        let usable =
            |m: &Machine| m.capacity() * if m.throttling.is_some() { THROTTLE_ABOVE } else { 1.0 };
        let capacity: f64 = machines.iter().filter(|m| !m.is_absent).map(usable).sum();
        let traffic = Traffic {
            requests_a_second: self.load * capacity / MEAN_WORK,
            mean_work: MEAN_WORK,
            sigma,
        };
        (machines, traffic)
    }

    /// The mean number of requests that a machine gets in a second.
    pub fn requests_a_machine(self) -> f64 {
        let (machines, traffic) = self.machines_and_traffic();
        traffic.requests_a_second / machines.len() as f64
    }

    pub fn run(self, policy: Policy, seed: u64) -> Measures {
        let (machines, traffic) = self.machines_and_traffic();
        let mut fleet = Fleet::new(machines, traffic, policy, self.gateways, seed);
        fleet.disturbance = self.scenario.disturbance;
        fleet.run(WARM_UP);
        let (stretch, p99) = fleet.measure(MEASURED);
        let sound =
            stretch.0.iter().zip(&fleet.machines).filter(|(_, machine)| !is_faulty(machine));
        Measures {
            p99,
            errors: 100.0 * stretch.whole().failed / stretch.whole().offered(),
            cpu_deviation: Stretch(sound.map(|(totals, _)| *totals).collect()).cpu_deviation(),
        }
    }
}
