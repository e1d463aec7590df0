//! The PROXY protocol's header toward backends, versions 1 and 2.

use std::net::{IpAddr, SocketAddr};

use evenkeel_config::ProxyProtocol;
use evenkeel_policy::ConnectionEnds;
use ppp::{v1, v2};

/// The header that starts a connection to a backend.
#[derive(Clone, Copy, Debug)]
pub struct ProxyHeader {
    pub version: ProxyProtocol,
    /// `None` for a connection of the gateway's own, such as a health check's.
    pub client: Option<ConnectionEnds>,
}

impl ProxyHeader {
    pub fn encode(self) -> std::io::Result<Vec<u8>> {
        match (self.version, self.client.map(in_one_family)) {
            (ProxyProtocol::V1, ends) => {
                Ok(ends.map_or(v1::Addresses::Unknown, Into::into).to_string().into_bytes())
            }
            (ProxyProtocol::V2, Some(ends)) => {
                let command = v2::Version::Two | v2::Command::Proxy;
                v2::Builder::with_addresses(command, v2::Protocol::Stream, ends).build()
            }
            (ProxyProtocol::V2, None) => {
                let command = v2::Version::Two | v2::Command::Local;
                let family = v2::AddressFamily::Unspecified | v2::Protocol::Unspecified;
                v2::Builder::new(command, family).build()
            }
        }
    }
}

/// A header has one family for both addresses. So that the client's address stays as it is, a destination of the
/// other family is mapped into IPv6, or given as 0.0.0.0.
fn in_one_family(ends: ConnectionEnds) -> (SocketAddr, SocketAddr) {
    let (source, mut destination) = (ends.source(), ends.destination());
    match (source.ip(), destination.ip()) {
        (IpAddr::V6(_), IpAddr::V4(ip)) => destination.set_ip(ip.to_ipv6_mapped().into()),
        (IpAddr::V4(_), IpAddr::V6(_)) => destination.set_ip([0; 4].into()),
        _ => {}
    }
    (source, destination)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(version: ProxyProtocol, ends: Option<(&str, &str)>) -> Vec<u8> {
        let client =
            ends.map(|(from, to)| ConnectionEnds::new(from.parse().unwrap(), to.parse().unwrap()));
        ProxyHeader { version, client }.encode().unwrap()
    }

    #[test]
    fn version_1_has_one_family_for_both_ends() {
        for (ends, line) in [
            (Some(("10.0.0.1:5", "10.0.0.2:80")), "PROXY TCP4 10.0.0.1 10.0.0.2 5 80\r\n"),
            (Some(("[fd::1]:5", "10.0.0.2:80")), "PROXY TCP6 fd::1 ::ffff:10.0.0.2 5 80\r\n"),
            (Some(("10.0.0.1:5", "[fd::2]:80")), "PROXY TCP4 10.0.0.1 0.0.0.0 5 80\r\n"),
            (None, "PROXY UNKNOWN\r\n"),
        ] {
            assert_eq!(String::from_utf8(encoded(ProxyProtocol::V1, ends)).unwrap(), line);
        }
    }

    #[test]
    fn version_2_has_the_bytes_of_the_specification() {
        const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
        let named = [SIGNATURE, &[0x21, 0x11, 0, 12, 10, 0, 0, 1, 10, 0, 0, 2, 0, 5, 1, 187]];
        assert_eq!(
            encoded(ProxyProtocol::V2, Some(("10.0.0.1:5", "10.0.0.2:443"))),
            named.concat()
        );
        assert_eq!(encoded(ProxyProtocol::V2, None), [SIGNATURE, &[0x20, 0, 0, 0]].concat());
    }
}
