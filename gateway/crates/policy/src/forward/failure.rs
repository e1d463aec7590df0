//! Why an attempt or a request failed, in terms that do not depend on the driver.

use std::borrow::Cow;

use evenkeel_pool::Fault;

use crate::protocol::refusal::Refusal;

/// Why an attempt or a request has failed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    /// The cause in a few words, for logs. It never quotes a request or a response.
    pub text: Cow<'static, str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureKind {
    /// The connect or the TLS handshake failed.
    Unreachable,
    ConnectTimeout,
    ReadTimeout,
    WriteTimeout,
    /// The backend's connection ended or broke.
    Closed,
    /// An HTTP/2 backend has promised that it did nothing with the request (RFC 9113, section 8.7).
    NeverBegun,
    InvalidHead,
    /// Any other breach of the protocol by the backend.
    InvalidResponse,
    /// The gateway is short of descriptors, memory or ports, or is forbidden to connect.
    LocalLimit,
    /// The request needs a descriptor, and traffic has all that the budget allows.
    NoDescriptor,

    /// The answer's status is in `retries.statuses`, and another backend is ready.
    RetriedStatus,
    TotalTimeout,
    /// The route answers by closing the connection.
    Dropped,
    NoBackend,
    QueueFull,
    QueueTimeout,
    ClientLeft,
    ClientTimeout,
    ClientInvalid,
    BodyTooLarge,
    /// The gateway closed the connection, to make room or to exit.
    CutOff,
    Internal,
}

impl Failure {
    pub const INVALID_HEAD: Self = Self::new(FailureKind::InvalidHead, "invalid HTTP head");
    pub const READ_TIMEOUT: Self = Self::new(FailureKind::ReadTimeout, "read timeout");
    pub const CLIENT_READ_TIMEOUT: Self = Self::new(FailureKind::ClientTimeout, "read timeout");
    pub const WRITE_TIMEOUT: Self = Self::new(FailureKind::WriteTimeout, "write timeout");
    pub const TOTAL_TIMEOUT: Self =
        Self::new(FailureKind::TotalTimeout, "the request exceeds timeouts.total");
    pub const RETRIED_STATUS: Self = Self::new(FailureKind::RetriedStatus, "a status to retry");
    pub const DROPPED: Self = Self::new(FailureKind::Dropped, "closed by the route");

    pub fn no_descriptor() -> Self {
        Self::new(FailureKind::NoDescriptor, Refusal::NoDescriptor.text())
    }

    pub fn cut_off() -> Self {
        Self::new(FailureKind::CutOff, Refusal::CutOff.text())
    }

    pub const fn new(kind: FailureKind, text: &'static str) -> Self {
        Self { kind, text: Cow::Borrowed(text) }
    }

    pub fn closed(kind: FailureKind) -> Self {
        Self::new(kind, "the connection closed early")
    }

    pub fn io(kind: FailureKind, error: &std::io::Error) -> Self {
        Self { kind, text: error.to_string().into() }
    }
}

impl FailureKind {
    /// What the backend did wrong, if the failure is its doing.
    pub(crate) fn fault(self) -> Option<Fault> {
        use FailureKind::*;
        match self {
            Unreachable => Some(Fault::Unreachable),
            ConnectTimeout => Some(Fault::ConnectTimeout),
            ReadTimeout | WriteTimeout => Some(Fault::Timeout),
            Closed | NeverBegun | InvalidHead | InvalidResponse => Some(Fault::Broken),
            LocalLimit | NoDescriptor | RetriedStatus | TotalTimeout | Dropped | NoBackend
            | QueueFull | QueueTimeout | ClientLeft | ClientTimeout | ClientInvalid
            | BodyTooLarge | CutOff | Internal => None,
        }
    }

    /// The refusal for a request whose guard met this failure when it asked its service.
    pub(crate) fn refusal_by_guard(self) -> Refusal {
        if self == Self::NoDescriptor { Refusal::NoDescriptor } else { Refusal::AuthFailed }
    }

    /// Whether the pool gave no answer, as opposed to the client leaving or being at fault.
    pub fn is_of_pool(self) -> bool {
        use FailureKind::*;
        self.is_upstream() || matches!(self, TotalTimeout | NoBackend | QueueFull | QueueTimeout)
    }

    /// Whether the failure happened between the gateway and a backend.
    pub fn is_upstream(self) -> bool {
        self.fault().is_some() || matches!(self, Self::LocalLimit | Self::NoDescriptor)
    }
}
