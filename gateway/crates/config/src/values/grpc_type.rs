//! The media types of gRPC.

/// The kind of gRPC that a `Content-Type` names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GrpcType {
    /// gRPC over HTTP/2. Both bodies may be streams, and the status comes in trailers.
    Native,
    /// gRPC-Web. Its responses may be streams, but its requests never are.
    Web,
}

impl GrpcType {
    /// Reads a `Content-Type` in any letter case. Returns `None` for every type that is not gRPC's.
    pub fn of(content_type: &[u8]) -> Option<Self> {
        match after(content_type, "application/grpc")? {
            [] | [b'+' | b';' | b' ', ..] => Some(Self::Native),
            rest => after(rest, "-web").map(|_| Self::Web),
        }
    }
}

fn after<'a>(text: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::GrpcType::{self, Native, Web};

    #[test]
    fn a_type_is_told_by_its_start() {
        for (content_type, expected) in [
            ("application/grpc", Some(Native)),
            ("Application/GRPC+proto", Some(Native)),
            ("application/grpc; charset=utf-8", Some(Native)),
            ("application/grpc-web-text+proto", Some(Web)),
            ("application/grpcx", None),
            ("text/html", None),
        ] {
            assert_eq!(GrpcType::of(content_type.as_bytes()), expected, "{content_type}");
        }
    }
}
