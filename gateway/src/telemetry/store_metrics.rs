//! The series of `server.store`. A gateway without a store has none.

use prometheus::proto::MetricType::{COUNTER, GAUGE};

use super::families::Families;
use crate::generation::Generation;
use crate::store::Fallback;

pub(super) fn add(out: &mut Families, generation: &Generation) {
    let Some(store) = &generation.store else { return };
    let status = &store.status;
    out.family("store_failing", GAUGE, "1 while the store is down or slow.");
    out.sample(&[], (!status.is_usable()).into());
    out.family("store_commands_total", COUNTER, "Batches of questions sent to the store.");
    out.sample(&[], status.commands() as f64);
    let help = "Requests whose shared limits this gateway judged alone, by cause.";
    out.family("store_fallbacks_total", COUNTER, help);
    for (cause, name) in Fallback::ALL {
        out.sample(&[("cause", name)], status.fallbacks(cause) as f64);
    }
}
