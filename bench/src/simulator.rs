//! A seeded simulation of gateways and machines. Every request is picked by the real selectors, and
//! every RALB weight comes from the real controller.

mod fleet;
mod gateway;
mod hashing;
mod herd;
mod machine;
mod published;
mod rivals;
mod settling;

use std::path::Path;

const INTRODUCTION: &str = "# Simulation

`make simulate` writes this page and its plots. The runs are seeded, and each request is picked by the
code that serves traffic. [Choosing an algorithm](choosing-an-algorithm.md) draws the conclusions.

The machines are modelled. Each has a speed, and may carry foreign load. Its CPU follows its requests,
and its latency is that of a queue at that load. Past 55% CPU it sheds requests, each at a part of the
cost of serving one. It reports a 1 s mean that is half a second old, with 3% noise. Requests reach each
gateway at random, and gateways share nothing, not even the phase of their timers.
";

/// A quick report simulates an hour in place of the day.
pub fn write_report(directory: &Path, is_quick: bool) -> anyhow::Result<()> {
    let plots = directory.join("plots");
    std::fs::create_dir_all(&plots)?;
    let hours = if is_quick { 1 } else { 24 };
    let sections: [&dyn Fn() -> anyhow::Result<String>; 7] = [
        &|| Ok(published::three_machines()),
        &|| published::hundred_machines(&plots),
        &|| settling::first_minutes(&plots),
        &|| Ok(rivals::comparison()),
        &|| herd::section(&plots),
        &|| Ok(hashing::section()),
        &|| Ok(settling::long_run(hours)),
    ];
    let mut page = INTRODUCTION.to_owned();
    for section in sections {
        let text = section()?;
        println!("{text}");
        page += &format!("\n{text}");
    }
    Ok(std::fs::write(directory.join("simulation.md"), page)?)
}
