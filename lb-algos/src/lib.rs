//! Load-balancing algorithms for fleets of thousands of backends.
//!
//! | Selector | Order | A pick | A build |
//! |---|---|---|---|
//! | [`Swrr`] | exactly nginx's | O(log k) amortised, under a lock | O(n log n) |
//! | [`Vnswrr`] | nginx's, entered at a random point | O(1) | O(n log n), plus the walk to that point |
//! | [`Ralb`] | by weights that [`ralb::Controller`] steers toward equal CPU | O(1) | O(n) |
//! | [`Adaptive`] | by latency, errors, requests in flight and CPU | O(1) | O(n) |
//! | [`RoundRobin`] | each in turn, whatever the weights | O(1) | O(n) |
//! | [`Random`] | independent draws by weight | O(1) | O(n) |
//! | [`LeastConn`] | the less busy of two | O(1) | O(n) |
//! | [`Latency`] | mostly the quicker of two | O(1) | O(n) |
//! | [`ConsistentHash`] | by a key | up to 256 + n / 256 steps | O(n log n) |
//!
//! n is the number of backends and k the number of distinct weights.
//!
//! A selector is built from a slice of weights and answers with indexes into that slice. It is
//! shared between threads by reference. To change the set, build another. The crate opens no
//! socket, needs no runtime and reads no clock, and randomness is passed in.
//!
//! ```
//! use lb_algos::{Admission, Pick, Selector, Swrr};
//!
//! let selector = Swrr::new(&[5, 1, 1]);
//! let mut rng = rand::rng();
//! let all_usable = |_| Admission::Full;
//! let order: Vec<usize> = (0..7)
//!     .filter_map(|_| selector.pick(Pick::first(&all_usable, &mut rng)))
//!     .collect();
//! assert_eq!(order, [0, 0, 1, 0, 2, 0, 0]);
//! ```
//!
//! With the default feature `pingora`, each of them works in Pingora's `LoadBalancer`, and so does
//! any [`Selector`] of your own: see the `pingora` module.

pub mod adaptive;
mod hash;
mod latency;
mod least_conn;
#[cfg(feature = "pingora")]
pub mod pingora;
pub mod ralb;
mod ramp;
mod random;
mod round_robin;
mod selector;
mod shares;
mod swrr;
mod vnswrr;

pub use adaptive::Adaptive;
pub use hash::ConsistentHash;
pub use latency::{Latency, PeakEwma};
pub use least_conn::LeastConn;
pub use ralb::Ralb;
pub use ramp::ramp;
pub use random::Random;
pub use round_robin::RoundRobin;
pub use selector::{Admission, Fleet, Pick, Selector};
pub use swrr::Swrr;
pub use vnswrr::{Vnswrr, VnswrrConfig};

/// Runs the README's examples as tests.
#[cfg(all(doctest, feature = "pingora"))]
#[doc = include_str!("../README.md")]
struct Readme;
