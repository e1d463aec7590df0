//! A request that is ready for its backends.

use evenkeel_config::Protocol;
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

    /// Frames a body whose client gave no length. `length` is known if all of the body has been buffered.
    pub fn frame_body(&mut self, length: Option<usize>, protocol: Protocol) {
        match (&mut self.head, length) {
            (DriverHead::Fast(_), Some(length)) => {
                self.upload.add_field(format!("Content-Length: {length}\r\n").as_bytes());
            }
            (DriverHead::Fast(_), None) if protocol == Protocol::Http1 => {
                self.upload.add_field(b"Transfer-Encoding: chunked\r\n");
                self.upload.use_chunks();
            }
            (DriverHead::Pingora(head), Some(length)) => head.set_content_length(length),
            // HTTP/2 has frames of its own, and Pingora makes its own chunks.
            (_, None) => {}
        }
    }
}
