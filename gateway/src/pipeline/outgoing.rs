//! A request that is ready for its backends.

use evenkeel_policy::Failure;
use evenkeel_policy::message::{Edits, Fields};

use super::upload::Upload;
use crate::driver::OutgoingHead;
use crate::driver::fast::WireHead;
use crate::driver::pingora::PingoraHead;

/// A request's edited head in the form that its driver takes, and as much of its body as has come.
pub struct Outgoing {
    pub head: DriverHead,
    pub upload: Upload,
}

pub enum DriverHead {
    Fast(WireHead),
    Pingora(Box<PingoraHead>),
}

impl Outgoing {
    #[inline]
    pub fn new(
        head: &OutgoingHead<'_, impl Fields + ?Sized, impl Edits>,
        is_fast: bool,
    ) -> Result<Self, Failure> {
        if is_fast {
            let (head, bytes) = WireHead::write(head);
            return Ok(Self { head: DriverHead::Fast(head), upload: Upload::new(bytes) });
        }
        Ok(Self {
            head: DriverHead::Pingora(PingoraHead::new(head)?),
            upload: Upload::new(Vec::new()),
        })
    }
}
