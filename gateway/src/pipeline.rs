//! A request's way through the gateway, written once for both protocols and both drivers.
//!
//! ```text
//! http1, http2   read a head, and have the policy route it
//! request        admit it, waiting if need be; send the gateway's own answer or a file; record it
//! request/diversion  answer with an error page or an internal route, in place of a backend's response
//! cached         on a route with `cache`: send a `stored` response, or make a `cache_fetch`
//! proxied        read its body (`buffering`), forward it, and see its response delivered
//! forward        make attempts, until one ends well or the policy allows no other
//! relay          one attempt: `upload` sends the request while `download` passes the response on
//! exchange       the client's side of that: the policy's edits and limits, and the body's `stages`
//! ```
//!
//! A connection that is not read as HTTP takes the shorter way of `tcp`, with the same attempts.
//!
//! Admission asks `services` for what it cannot do itself. A `subrequest` enters at `forward`. Every decision
//! is the policy's, and only a driver touches a backend.

mod buffer_room;
mod buffering;
mod cache_fetch;
mod cached;
mod download;
mod exchange;
mod file;
mod forward;
mod http1;
mod http2;
mod outgoing;
mod proxied;
mod relay;
mod reply;
mod request;
mod resources;
mod services;
mod stages;
mod stored;
mod subrequest;
mod tcp;
mod total_timeout;
mod upload;

pub use self::resources::Pipeline;
