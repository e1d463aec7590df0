//! What a shared rate limit costs over a local one, and how closely a fleet keeps to it.
//!
//! Gateways run on the first core, and answer requests themselves. The store and the load share the second.

mod accuracy;
mod cost;
mod fleet;

pub fn run() -> anyhow::Result<()> {
    let store = fleet::Store::start()?;
    cost::print(&store)?;
    println!();
    accuracy::print(&store)
}
