use lb_algos::Random;

use crate::definition::Definition;

pub const DEFINITION: Definition = Definition::new(|input| Box::new(Random::new(input.weights)));
