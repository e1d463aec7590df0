//! Every policy in the same situations, including those in which RALB loses.

use lb_algos::ralb::Dispatch;

use super::fleet::{Fleet, Stretch};
use super::gateway::{Policy, RALB};
use super::settling::unequal_fleet;
use crate::page::table;

const POLICIES: [Policy; 7] = [
    Policy::RoundRobin,
    Policy::Random,
    Policy::LeastConn,
    Policy::Latency,
    Policy::A58,
    RALB,
    Policy::Ralb { max_ratio: 2.5, dispatch: Dispatch::Random },
];

struct Situation {
    name: &'static str,
    gateways: usize,
    /// Called before each second, with its number.
    disturb: fn(&mut Fleet, u32),
}

const SITUATIONS: [Situation; 6] = [
    Situation { name: "Unequal machines", gateways: 10, disturb: |_, _| {} },
    Situation {
        name: "10 machines carry 20 points of foreign load",
        gateways: 10,
        disturb: |fleet, _| fleet.machines.iter_mut().step_by(10).for_each(|m| m.foreign_cpu = 0.2),
    },
    Situation {
        name: "That foreign load moves to 10 others every 3 s",
        gateways: 10,
        disturb: |fleet, second| {
            for (index, machine) in (0..).zip(&mut fleet.machines) {
                machine.foreign_cpu = if (index + second / 3) % 10 == 0 { 0.2 } else { 0.0 };
            }
        },
    },
    Situation {
        name: "10 machines wait 200 ms for a disk",
        gateways: 10,
        disturb: |fleet, _| {
            fleet.machines.iter_mut().step_by(10).for_each(|m| m.extra_latency = 0.2)
        },
    },
    Situation {
        name: "One machine has a tenth of the mean speed",
        gateways: 10,
        disturb: |fleet, _| fleet.machines[0].capacity = 50.0,
    },
    Situation {
        name: "5,000 gateways, each with 4 requests a second",
        gateways: 5_000,
        disturb: |_, _| {},
    },
];

/// The worst gap in CPU, the share of requests shed, and the p99 of those served.
fn measure(situation: &Situation, policy: Policy) -> String {
    let mut fleet = unequal_fleet(policy, situation.gateways);
    let mut run = |second| {
        (situation.disturb)(&mut fleet, second);
        if second == 30 {
            fleet.latencies = Some(Vec::new());
        }
        fleet.run(1)
    };
    let seconds: Vec<Stretch> = (0..90).map(&mut run).collect();
    let (measured, mut latencies) =
        (Stretch::joined(&seconds[30..]), fleet.latencies.unwrap_or_default());
    let rank = latencies.len() * 99 / 100;
    let p99 = 1e3 * *latencies.select_nth_unstable_by(rank, f64::total_cmp).1;
    let shed = 100.0 * measured.whole().shed / measured.whole().offered();
    format!("{:.1} / {shed:.2}% / {p99:.0}", measured.worst_gap())
}

pub fn comparison() -> String {
    let head = format!("Situation | {}", POLICIES.map(Policy::name).join(" | "));
    let rows = SITUATIONS.iter().map(|situation| {
        format!(
            "{} | {}",
            situation.name,
            POLICIES.map(|policy| measure(situation, policy)).join(" | ")
        )
    });
    format!(
        "## Rivals\n\nThe fleet of [Settling](#settling) behind 10 gateways, from its 30th second to its 90th. Each cell \
         gives the\nworst gap in that minute's mean CPU, in points / the requests shed / the p99 of those served, in ms. \
         With\nequal weights, `swrr` and `vnswrr` are `round_robin`.\n\n{}",
        table(&head, rows)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thin_traffic_does_not_make_ralb_shed() {
        for gateways in [250, 600, 3_000] {
            let mut fleet = unequal_fleet(RALB, gateways);
            fleet.run(30);
            let whole = fleet.run(60).whole();
            assert!(whole.shed < 0.000_1 * whole.served, "{gateways} gateways shed {}", whole.shed);
        }
    }
}
