use lb_algos::Adaptive;

use crate::balancer::Balancer;
use crate::definition::{Definition, Input};

pub const DEFINITION: Definition = Definition { learns: true, ..Definition::new(build) };

fn build(input: &Input<'_>) -> Box<dyn Balancer> {
    let rng = &mut rand::rng();
    Box::new(match input.learned {
        Some((history, baseline)) => Adaptive::resumed(
            input.weights.iter().copied().zip((0..).map(history)),
            baseline.clone(),
            rng,
        ),
        None => Adaptive::new(input.weights, rng),
    })
}
