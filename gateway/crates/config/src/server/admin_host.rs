//! The names under which the admin and metrics listeners answer.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::values::{HostName, from_text};

/// A host name or an IP address, without a port.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"gw1.example.com")]
pub enum AdminHost {
    /// In lower case, and without a final dot.
    Name(String),
    Ip(IpAddr),
}

impl AdminHost {
    /// An IPv6 address may be in brackets.
    pub fn parse(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        match bare.parse::<IpAddr>() {
            Ok(ip) => Ok(Self::Ip(ip.to_canonical())),
            Err(_) => Ok(Self::Name(HostName::parse(text)?.as_str().trim_end_matches('.').into())),
        }
    }

    /// Whether it stands for this machine whatever DNS says (RFC 6761, section 6.3).
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.rsplit('.').next() == Some("localhost"),
            Self::Ip(ip) => ip.is_loopback(),
        }
    }
}

impl<'de> Deserialize<'de> for AdminHost {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}
