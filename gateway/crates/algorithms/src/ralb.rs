use std::any::Any;

use lb_algos::{Ralb, ralb};

use crate::balancer::Balancer;
use crate::definition::{Definition, Dispatch, Input, Settings, Weights};

pub const DEFINITION: Definition =
    Definition { weights: Weights::Steered, ..Definition::new(build) };

fn build(input: &Input<'_>) -> Box<dyn Balancer> {
    let dispatch = match input.settings {
        Settings::Ralb(Dispatch::Random) => ralb::Dispatch::Random,
        _ => ralb::Dispatch::Smooth,
    };
    let rng = &mut rand::rng();
    Box::new(match input.previous.and_then(|previous| (previous as &dyn Any).downcast_ref()) {
        Some(previous) => Ralb::reweighted(previous, input.weights, rng),
        None => Ralb::new(input.weights, dispatch, rng),
    })
}
