//! Why an attempt got no response, when its backend is not held to blame and its client has not left.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Interruption {
    /// The backend closed a connection that it had served before. It may only have found the connection idle.
    ClosedConnection,
    TotalTimeout,
    /// The gateway lacked a descriptor or a port, or failed in another way.
    Gateway,
}

impl fmt::Display for Interruption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClosedConnection => "the connection closed early",
            Self::TotalTimeout => "did not answer within timeouts.total",
            Self::Gateway => "the gateway itself could not send the request",
        })
    }
}
