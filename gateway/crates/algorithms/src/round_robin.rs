use lb_algos::RoundRobin;

use crate::definition::{Definition, Weights};

pub const DEFINITION: Definition = Definition {
    weights: Weights::Equal,
    ..Definition::new(|input| Box::new(RoundRobin::new(input.weights, &mut rand::rng())))
};
