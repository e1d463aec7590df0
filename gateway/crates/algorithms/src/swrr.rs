use lb_algos::Swrr;

use crate::balancer::Balancer;
use crate::definition::{Definition, Input};

pub const DEFINITION: Definition = Definition {
    is_slow_to_build: |input| !input.is_before_traffic && input.has_long_cycle(),
    ..Definition::new(build)
};

/// A pool begins at the head of the cycle, as nginx does. After a change that would send every gateway
/// to the heaviest backend at once.
fn build(input: &Input<'_>) -> Box<dyn Balancer> {
    Box::new(if input.is_before_traffic {
        Swrr::new(input.weights)
    } else {
        Swrr::with_random_start(input.weights, &mut rand::rng())
    })
}
