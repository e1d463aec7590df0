//! Where a backend's response ends (RFC 9112, section 6.3).

use crate::protocol::message::{Fields, decimal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// An answer to HEAD, or a 304, may declare the length that its body would have had.
    NoBody {
        declared: Option<u64>,
    },
    Length(u64),
    Chunked,
    /// The body ends with its connection, or its HTTP/2 stream.
    UntilClose,
}

impl Framing {
    /// Whether the body's length is unknown until it ends.
    pub fn lacks_length(self) -> bool {
        matches!(self, Self::Chunked | Self::UntilClose)
    }

    /// `None` if two readers could disagree on it, or if it has a transfer coding other than chunked,
    /// which the client would never be told of.
    pub fn of(status: u16, is_head: bool, fields: &(impl Fields + ?Sized)) -> Option<Self> {
        let mut codings = fields.items("transfer-encoding");
        let coding = codings.next();
        let mut declared = None;
        for length in fields.items("content-length").filter(|_| coding.is_none()) {
            let length = decimal(length)?;
            if declared.replace(length).is_some_and(|earlier| earlier != length) {
                return None;
            }
        }
        match (status, coding) {
            (..200 | 204, _) => Some(Self::NoBody { declared: None }),
            _ if is_head || status == 304 => Some(Self::NoBody { declared }),
            (_, None) => Some(declared.map_or(Self::UntilClose, Self::Length)),
            (_, Some(coding)) => {
                let is_chunked = coding.eq_ignore_ascii_case(b"chunked");
                (is_chunked && codings.next().is_none()).then_some(Self::Chunked)
            }
        }
    }

    pub fn declared_length(self) -> Option<u64> {
        match self {
            Self::NoBody { declared } => declared,
            Self::Length(length) => Some(length),
            Self::Chunked | Self::UntilClose => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Framing::*;
    use super::*;
    use crate::protocol::message::testing::fields;

    #[test]
    fn a_response_has_one_framing_or_none() {
        for (status, is_head, text, expected) in [
            (200, false, "Content-Length: 05", Some(Length(5))),
            (200, false, "Content-Length: 5|content-length: 5, 5", Some(Length(5))),
            (200, false, "Content-Length: 5|Content-Length: 6", None),
            (200, false, "Content-Length: +5", None),
            (200, false, "Content-Length: ", None),
            (200, false, "Content-Length: 18446744073709551616", None),
            (200, false, "Content-Length: x|Transfer-Encoding: Chunked", Some(Chunked)),
            (200, false, "Transfer-Encoding: gzip, chunked", None),
            (200, false, "Transfer-Encoding: chunked|Transfer-Encoding: chunked", None),
            (200, false, "Transfer-Encoding: identity|Content-Length: 5", None),
            (200, false, "", Some(UntilClose)),
            (200, true, "Content-Length: 5", Some(NoBody { declared: Some(5) })),
            (200, true, "Transfer-Encoding: chunked", Some(NoBody { declared: None })),
            (304, false, "Content-Length: 5", Some(NoBody { declared: Some(5) })),
            (204, false, "Content-Length: 5", Some(NoBody { declared: None })),
            (103, false, "Transfer-Encoding: chunked", Some(NoBody { declared: None })),
        ] {
            assert_eq!(
                Framing::of(status, is_head, &fields(text)[..]),
                expected,
                "{status} {text}"
            );
        }
    }
}
