use lb_algos::Latency;

use crate::definition::Definition;

pub const DEFINITION: Definition = Definition {
    needs_latency: true,
    ..Definition::new(|input| Box::new(Latency::new(input.weights)))
};
