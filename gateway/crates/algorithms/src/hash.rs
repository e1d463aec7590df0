use lb_algos::ConsistentHash;

use crate::balancer::Balancer;
use crate::definition::{Definition, Input};

pub const DEFINITION: Definition = Definition { needs_key: true, ..Definition::new(build) };

fn build(input: &Input<'_>) -> Box<dyn Balancer> {
    let addresses = (0..input.weights.len()).map(input.address);
    Box::new(ConsistentHash::new(addresses.zip(input.weights.iter().copied())))
}
