//! The verdict on a failed attempt: whom it is held against, and whether it may be repeated.

use std::time::Duration;

use evenkeel_pool::Fault;

use crate::forward::failure::FailureKind;

/// A client that has sent nothing of its body for this long may be why a backend hangs up.
const STALL: Duration = Duration::from_secs(1);

/// How far a failed attempt got.
#[derive(Clone, Copy)]
pub enum FailurePoint {
    Connecting,
    Sent {
        /// The request's body is still at hand, and the client has no response yet.
        can_be_resent: bool,
        /// The client had not yet sent all of its body.
        was_uploading: bool,
    },
}

#[derive(Clone, Copy)]
pub struct FailedAttempt {
    pub kind: FailureKind,
    pub point: FailurePoint,
    pub is_idempotent: bool,
    pub has_responded: bool,
    pub is_on_reused_connection: bool,
    /// Since the attempt began, or the client last sent a part of its body.
    pub client_silence: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retry {
    /// The backend did no work on the request, or is gone.
    Free,
    FromBudget,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Blame {
    Backend(Fault),
    /// A pooled connection that the backend had closed. It says nothing against the backend.
    StaleConnection,
    Gateway,
    Client,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub blame: Blame,
    pub retry: Retry,
    /// What the client gets if no further attempt is made.
    pub status: u16,
}

impl FailedAttempt {
    pub fn judge(&self) -> Verdict {
        use FailureKind::{Closed, Internal, LocalLimit, NeverBegun, ReadTimeout};
        if self.is_due_to_the_upload() {
            return Verdict { blame: Blame::Client, retry: Retry::Never, status: 408 };
        }
        if self.kind == FailureKind::NoDescriptor {
            return Verdict { blame: Blame::Gateway, retry: Retry::Never, status: 503 };
        }
        let fault = self.kind.fault();
        let is_unanswered = fault.is_some() && !self.has_responded;
        let retry = match self.point {
            FailurePoint::Connecting => Retry::Free,
            FailurePoint::Sent { can_be_resent: true, .. } if is_unanswered => match self.kind {
                NeverBegun => Retry::Free,
                Closed if self.is_idempotent => Retry::Free,
                _ if self.is_idempotent => Retry::FromBudget,
                _ => Retry::Never,
            },
            // Only a subrequest's response can break off before anyone has seen a part of it.
            FailurePoint::Sent { can_be_resent: true, .. }
                if self.is_idempotent && matches!(self.kind, Closed | ReadTimeout) =>
            {
                Retry::FromBudget
            }
            FailurePoint::Sent { .. } => Retry::Never,
        };
        let is_stale = is_unanswered
            && matches!(self.point, FailurePoint::Sent { .. })
            && (self.kind == NeverBegun || (self.kind == Closed && self.is_on_reused_connection));
        let blame = match fault {
            Some(_) if is_stale => Blame::StaleConnection,
            Some(fault) => Blame::Backend(fault),
            None if matches!(self.kind, LocalLimit | Internal) => Blame::Gateway,
            None => Blame::Client,
        };
        let is_timeout = matches!(fault, Some(Fault::Timeout | Fault::ConnectTimeout));
        Verdict { blame, retry, status: if is_timeout { 504 } else { 502 } }
    }

    /// A backend may rightly give up on a client that stalls, or on a body that it has refused.
    fn is_due_to_the_upload(&self) -> bool {
        let has_stalled = match self.kind {
            FailureKind::ReadTimeout => true,
            FailureKind::WriteTimeout | FailureKind::InvalidHead => false,
            _ => self.client_silence >= STALL,
        };
        matches!(self.point, FailurePoint::Sent { was_uploading: true, .. })
            && self.kind.fault().is_some()
            && self.kind != FailureKind::NeverBegun
            && (has_stalled || self.has_responded)
    }
}

#[cfg(test)]
mod tests {
    use FailureKind::*;

    use super::Blame::{Backend, Client, Gateway, StaleConnection};
    use super::Retry::{Free, FromBudget, Never};
    use super::*;

    /// A GET, sent whole on a new connection and not yet answered, unless `facts` say otherwise.
    fn attempt(kind: FailureKind, facts: &str) -> FailedAttempt {
        let holds = |fact| facts.split(' ').any(|given| given == fact);
        let sent = FailurePoint::Sent {
            can_be_resent: !holds("large") && (!holds("answered") || holds("subrequest")),
            was_uploading: holds("uploading"),
        };
        FailedAttempt {
            kind,
            point: if holds("connecting") { FailurePoint::Connecting } else { sent },
            is_idempotent: !holds("post"),
            has_responded: holds("answered"),
            is_on_reused_connection: holds("reused"),
            client_silence: if holds("stalled") { STALL } else { Duration::ZERO },
        }
    }

    #[test]
    fn each_failure_has_its_verdict() {
        let (broken, timeout) = (Backend(Fault::Broken), Backend(Fault::Timeout));
        for (kind, facts, blame, retry, status) in [
            (Unreachable, "connecting post", Backend(Fault::Unreachable), Free, 502),
            (ConnectTimeout, "connecting post", Backend(Fault::ConnectTimeout), Free, 504),
            (LocalLimit, "connecting", Gateway, Free, 502),
            (NoDescriptor, "connecting", Gateway, Never, 503),
            (Closed, "connecting reused", broken, Free, 502),
            (Closed, "", broken, Free, 502),
            (Closed, "post", broken, Never, 502),
            (Closed, "large", broken, Never, 502),
            (Closed, "reused", StaleConnection, Free, 502),
            (Closed, "reused post", StaleConnection, Never, 502),
            (Closed, "reused answered", broken, Never, 502),
            (Closed, "answered subrequest", broken, FromBudget, 502),
            (Closed, "answered subrequest post", broken, Never, 502),
            (NeverBegun, "post uploading stalled", StaleConnection, Free, 502),
            (NeverBegun, "post large", StaleConnection, Never, 502),
            (ReadTimeout, "reused", timeout, FromBudget, 504),
            (ReadTimeout, "post", timeout, Never, 504),
            (ReadTimeout, "answered", timeout, Never, 504),
            (InvalidHead, "", broken, FromBudget, 502),
            (InvalidResponse, "answered", broken, Never, 502),
            (ReadTimeout, "uploading stalled", Client, Never, 408),
            (Closed, "uploading stalled", Client, Never, 408),
            (Closed, "uploading answered", Client, Never, 408),
            (Closed, "uploading post", broken, Never, 502),
            (WriteTimeout, "uploading stalled", timeout, FromBudget, 504),
            (InvalidHead, "uploading stalled", broken, FromBudget, 502),
            (ClientLeft, "", Client, Never, 502),
            (Internal, "", Gateway, Never, 502),
        ] {
            let expected = Verdict { blame, retry, status };
            assert_eq!(attempt(kind, facts).judge(), expected, "{kind:?} {facts}");
        }
    }
}
