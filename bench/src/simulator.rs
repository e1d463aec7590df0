//! A seeded simulation of gateways and machines. Every request is picked by the real selectors, and
//! every weight of RALB and `adaptive` comes from the real controllers.

mod comparison;
mod fleet;
mod gateway;
mod hashing;
mod herd;
mod machine;
mod published;
mod rivals;
mod rollback;
mod scenarios;
mod settling;
mod timeline;

use std::path::Path;

const INTRODUCTION: &str = "# Simulation

`make simulate` writes this page and its plots. The runs are seeded, and each request is picked by the
code that serves traffic. [Choosing an algorithm](choosing-an-algorithm.md) draws the conclusions.

The machines are modelled, one request at a time. Requests reach each gateway at random, their work is
log-normal (sigma 0.5), and a round trip takes 1 ms. A machine shares its cores equally among its requests,
and refuses more than 16 a core. One that throttles sheds what would take it past 55% CPU, each request at
a part of the cost of serving it. A machine reports a 1 s mean of its CPU that is half a second old, with
3% noise. Gateways share nothing, not even the phase of their timers.
";

/// A quick report simulates one hour in place of six, and hours in place of days.
pub fn write_report(directory: &Path, is_quick: bool) -> anyhow::Result<()> {
    let plots = directory.join("plots");
    std::fs::create_dir_all(&plots)?;
    let hours = if is_quick { 1 } else { 6 };
    let sections: [&dyn Fn() -> anyhow::Result<String>; 10] = [
        &|| Ok(comparison::sections()),
        &|| Ok(comparison::fleet_sizes()),
        &|| Ok(published::three_machines()),
        &|| published::hundred_machines(&plots),
        &|| settling::first_minutes(&plots),
        &|| Ok(settling::lagging()),
        &|| Ok(settling::long_run(hours)),
        &|| herd::section(&plots),
        &|| Ok(hashing::section()),
        &|| Ok(rollback::section(is_quick)),
    ];
    let mut page = INTRODUCTION.to_owned();
    for section in sections {
        let text = section()?;
        println!("{text}");
        page += &format!("\n{text}");
    }
    Ok(std::fs::write(directory.join("simulation.md"), page)?)
}
