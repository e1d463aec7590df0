//! Load-balancing algorithms for fleets of thousands of backends.
//!
//! | Selector | Order | A pick | A build |
//! |---|---|---|---|
//! | [`Swrr`] | exactly nginx's | O(log k) amortised, under a lock | O(n log n) |
//! | [`Vnswrr`] | nginx's, entered at a random point | O(1) | O(n log n), plus the walk to that point |
//! | [`Ralb`] | by weights that [`ralb::Controller`] steers toward equal CPU | O(1) | O(n) |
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
//! With the default feature `pingora`, every selector is also a `BackendSelection` for Pingora's
//! `LoadBalancer`: see the `pingora` module.

#[cfg(feature = "pingora")]
pub mod pingora;
pub mod ralb;
mod ramp;
mod selector;
mod shares;
mod swrr;
mod vnswrr;

pub use ralb::Ralb;
pub use ramp::ramp;
pub use selector::{Admission, Fleet, Pick, Selector};
pub use swrr::Swrr;
pub use vnswrr::{Vnswrr, VnswrrConfig};
