use lb_algos::{Vnswrr, VnswrrConfig};

use crate::balancer::Balancer;
use crate::definition::{Definition, Input, Settings};

pub const DEFINITION: Definition =
    Definition { is_slow_to_build: |input| input.has_long_cycle(), ..Definition::new(build) };

fn build(input: &Input<'_>) -> Box<dyn Balancer> {
    let mut config = VnswrrConfig::default();
    if let Settings::Vnswrr { max_init } = input.settings {
        config.max_init = max_init;
    }
    Box::new(Vnswrr::new(input.weights, config, &mut rand::rng()))
}
