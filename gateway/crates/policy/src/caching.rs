//! What the cache must know of a request: its key, who is asking, and the head that a backend would get.
//!
//! The responses, and the rules of RFC 9111 about them, are in the gateway's own `cache`.

pub mod key;
pub mod request;
pub mod result;
pub mod status_word;
