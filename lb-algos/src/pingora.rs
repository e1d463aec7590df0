//! The selectors as `BackendSelection`s, for Pingora's stock `LoadBalancer`.
//!
//! ```
//! use std::collections::BTreeSet;
//!
//! use lb_algos::Vnswrr;
//! use pingora_load_balancing::{Backend, Backends, LoadBalancer, discovery::Static};
//!
//! let heavy = Backend::new_with_weight("127.0.0.1:9001", 3)?;
//! let light = Backend::new_with_weight("127.0.0.1:9002", 1)?;
//! let discovery = Static::new(BTreeSet::from([heavy.clone(), light]));
//! let balancer = LoadBalancer::<Vnswrr>::from_backends(Backends::new(discovery));
//! futures::executor::block_on(balancer.update())?;
//!
//! let picks = (0..400).filter_map(|_| balancer.select(b"", 2));
//! assert_eq!(picks.filter(|backend| *backend == heavy).count(), 300);
//! # Ok::<(), Box<pingora_core::Error>>(())
//! ```
//!
//! [`Selection`] wraps any selector, including one of your own. The first four below need no wrapper.
//!
//! | `LoadBalancer<_>` | Its configuration |
//! |---|---|
//! | [`Swrr`](crate::Swrr) | [`SwrrConfig`], optional |
//! | [`Vnswrr`](crate::Vnswrr) | [`VnswrrConfig`](crate::VnswrrConfig), optional |
//! | [`Ralb`](crate::Ralb) | [`RalbFeedback`], required |
//! | [`Adaptive`](crate::Adaptive) | [`AdaptiveFeedback`], required |
//! | `Selection<LeastConn>`, `Selection<Latency>` | [`LoadFeedback`], required |
//! | `Selection<RoundRobin>`, `Selection<Random>`, `Selection<ConsistentHash>` | none |
//!
//! Each backend with weight is offered exactly once, so a `max_iterations` equal to the number of
//! backends always finds a healthy one. Weights above `u32::MAX` are scaled down together.
//!
//! # Panics
//!
//! A selector that steers by feedback cannot work without it. `LoadBalancer::from_backends` and
//! `try_from_iter` pass no configuration and have no way to refuse, so for such a selector they
//! panic at once, before any traffic. Use `from_backends_with_config`.

mod adaptive_feedback;
mod built_in;
mod load_feedback;
mod offers;
mod ralb_feedback;
mod selection;

pub use adaptive_feedback::AdaptiveFeedback;
pub use built_in::SwrrConfig;
pub use load_feedback::{InFlight, LoadFeedback};
pub use offers::Offers;
pub use ralb_feedback::RalbFeedback;
pub use selection::{FromBackends, Selection, SelectorConfig};
