//! The reasons for which a request does not pass `jwt`.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenFault {
    Missing,
    Repeated,
    Malformed,
    Algorithm,
    CriticalHeader,
    UnknownKey,
    Signature,
    NoExpiry,
    Expired,
    NotYetValid,
    Issuer,
    Audience,
    /// The token may be good, but the keys that would tell cannot be read.
    KeysUnavailable,
}

impl TokenFault {
    /// The text for the log and for `error_description`, which may hold no quote or backslash.
    pub fn text(self) -> &'static str {
        match self {
            Self::Missing => "the request has no bearer token",
            Self::Repeated => "the request has more than one credential",
            Self::Malformed => "the token is not a signed JWT",
            Self::Algorithm => "the token's algorithm is not accepted",
            Self::CriticalHeader => "the token needs an extension that is not supported",
            Self::UnknownKey => "the token is not signed by a known key",
            Self::Signature => "the token's signature is invalid",
            Self::NoExpiry => "the token has no expiry",
            Self::Expired => "the token has expired",
            Self::NotYetValid => "the token is not valid yet",
            Self::Issuer => "the token is from another issuer",
            Self::Audience => "the token is for another audience",
            Self::KeysUnavailable => "the keys cannot be read",
        }
    }
}
