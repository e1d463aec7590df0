//! The algorithms that a pool may be configured with.
//!
//! Each has one file with a [`Definition`], and one entry in the list below. The configuration, its
//! schema, the command line, the pool and the tests all take the algorithms from that list.

#![allow(missing_docs, reason = "only the gateway uses this crate")]

mod adaptive;
mod balancer;
mod definition;
mod hash;
mod latency;
mod least_conn;
mod pingora_selection;
mod ralb;
mod random;
mod round_robin;
mod swrr;
mod vnswrr;

pub use self::balancer::{Attempt, Balancer};
pub use self::definition::{Definition, Dispatch, Input, Learned, Ring, Settings, Weights};
pub use self::hash::MAX_KETAMA_WEIGHT;

macro_rules! algorithms {
    ($($(#[$description:meta])* $variant:ident => $module:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(serde::Deserialize, serde::Serialize, clap::ValueEnum, schemars::JsonSchema)]
        #[serde(rename_all = "snake_case")]
        #[value(rename_all = "snake_case")]
        pub enum Algorithm {
            $($(#[$description])* $variant,)*
        }

        impl Algorithm {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($module),)*
                }
            }

            #[inline]
            pub fn definition(self) -> &'static Definition {
                match self {
                    $(Self::$variant => &$module::DEFINITION,)*
                }
            }
        }
    };
}

// A module is named as users write the algorithm. Editors and `--help` show the descriptions.
algorithms! {
    /// Smooth weighted round robin, in nginx's order
    Swrr => swrr,
    /// The same cycle, precomputed and entered at a random place
    Vnswrr => vnswrr,
    /// Steers backends to equal CPU use, by their reports
    Ralb => ralb,
    /// Avoids slow, failing and busy backends, and evens out reported CPU
    Adaptive => adaptive,
    /// Each in turn, ignoring weights other than 0
    RoundRobin => round_robin,
    /// At random, by weight
    Random => random,
    /// Prefers backends with fewer requests in flight
    LeastConn => least_conn,
    /// Prefers backends that answer sooner
    Latency => latency,
    /// Keeps each `hash.key` on one backend
    Hash => hash,
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn each_module_is_named_as_users_write_its_algorithm() {
        for algorithm in Algorithm::value_variants() {
            assert_eq!(algorithm.to_possible_value().unwrap().get_name(), algorithm.name());
        }
    }
}
