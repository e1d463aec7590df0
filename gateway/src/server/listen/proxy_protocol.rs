//! The PROXY protocol's header, versions 1 and 2, read without taking a byte that follows it.

use evenkeel_policy::ConnectionEnds;
use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const V2_FIXED_BYTES: usize = 16;
/// The version and the command.
const V2_LOCAL: u8 = 0x20;
const V1_MAX_BYTES: usize = 107;

/// Reads the header, and returns the ends of the client's connection from it. Returns `Ok(None)` if the header
/// gives no address, as for a health check.
pub async fn read(
    stream: &mut (impl AsyncRead + Unpin),
) -> Result<Option<ConnectionEnds>, &'static str> {
    const MALFORMED: &str = "its PROXY header is malformed";
    let mut header = Vec::new();
    let mut read_to = async |header: &mut Vec<u8>, length| {
        let have = header.len();
        header.resize(length, 0);
        stream.read_exact(&mut header[have..]).await.map_err(|_| "it ended within its PROXY header")
    };
    read_to(&mut header, V2_SIGNATURE.len()).await?;
    if header == V2_SIGNATURE {
        read_to(&mut header, V2_FIXED_BYTES).await?;
        let length = V2_FIXED_BYTES + usize::from(u16::from_be_bytes([header[14], header[15]]));
        read_to(&mut header, length).await?;
        // A LOCAL header's family and addresses are to be ignored, even if they disagree with its
        // length.
        if header[V2_SIGNATURE.len()] == V2_LOCAL {
            return Ok(None);
        }
        let header = v2::Header::try_from(&header[..]).map_err(|_| MALFORMED)?;
        return Ok(match (header.command, header.addresses) {
            _ if header.protocol == v2::Protocol::Unspecified => None,
            (v2::Command::Proxy, v2::Addresses::IPv4(addresses)) => Some(of_ipv4(addresses)),
            (v2::Command::Proxy, v2::Addresses::IPv6(addresses)) => Some(of_ipv6(addresses)),
            _ => None,
        });
    }
    if !header.starts_with(b"PROXY ") {
        return Err("it sent no PROXY header");
    }
    while !header.ends_with(b"\n") {
        let length = header.len() + if header.ends_with(b"\r") { 1 } else { 2 };
        if length > V1_MAX_BYTES || !header.is_ascii() {
            return Err(MALFORMED);
        }
        read_to(&mut header, length).await?;
    }
    Ok(match v1::Header::try_from(&header[..]).map_err(|_| MALFORMED)?.addresses {
        v1::Addresses::Tcp4(addresses) => Some(of_ipv4(addresses)),
        v1::Addresses::Tcp6(addresses) => Some(of_ipv6(addresses)),
        v1::Addresses::Unknown => None,
    })
}

fn of_ipv4(named: v1::IPv4) -> ConnectionEnds {
    let source = (named.source_address, named.source_port);
    ConnectionEnds::new(source.into(), (named.destination_address, named.destination_port).into())
}

fn of_ipv6(named: v1::IPv6) -> ConnectionEnds {
    let source = (named.source_address, named.source_port);
    ConnectionEnds::new(source.into(), (named.destination_address, named.destination_port).into())
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, SocketAddr};

    use futures::executor::block_on;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_local_header_may_name_a_family_and_have_no_address() {
        let header = [V2_SIGNATURE, &[V2_LOCAL, 0x11, 0, 0]].concat();
        assert_eq!(block_on(read(&mut &header[..])), Ok(None));
    }

    #[test]
    fn the_addresses_of_an_unspecified_transport_are_ignored() {
        for (family, source) in [(0x10, None), (0x11, Some(IpAddr::from([1; 4])))] {
            let header = [V2_SIGNATURE, &[0x21, family, 0, 12], &[1; 12]].concat();
            let ends = block_on(read(&mut &header[..])).unwrap();
            assert_eq!(ends.map(|ends| ends.client()), source);
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config::with_cases(2_000))]

        #[test]
        fn the_source_is_read_and_the_rest_left(ip: IpAddr, port in 1..u16::MAX, is_v2: bool, rest: Vec<u8>) {
            let source = SocketAddr::new(ip, port);
            let header = if is_v2 {
                let command = v2::Version::Two | v2::Command::Proxy;
                let builder = v2::Builder::with_addresses(command, v2::Protocol::Stream, (source, source));
                builder.write_tlv(v2::Type::NoOp, &rest).unwrap().build().unwrap()
            } else {
                v1::Addresses::from((source, source)).to_string().into_bytes()
            };
            let bytes = [header, rest.clone()].concat();
            let mut stream = &bytes[..];
            prop_assert_eq!(block_on(read(&mut stream)), Ok(Some(ConnectionEnds::new(source, source))));
            prop_assert_eq!(stream, &rest[..]);
        }

        #[test]
        fn junk_gives_no_source(start in "PROXY (TCP4 |UNKNOWN)?|\r\n\r\n\0\r\nQUIT\n|", junk in "[ 1.\r\n\0é!]{0,120}") {
            // After version 2's signature, that begins a valid header for TCP over IPv6.
            prop_assume!(!junk.starts_with("!!"));
            prop_assert!(!matches!(block_on(read(&mut (start + &junk).as_bytes())), Ok(Some(_))));
        }
    }
}
