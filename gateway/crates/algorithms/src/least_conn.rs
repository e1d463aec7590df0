use lb_algos::LeastConn;

use crate::definition::Definition;

pub const DEFINITION: Definition = Definition::new(|input| Box::new(LeastConn::new(input.weights)));
