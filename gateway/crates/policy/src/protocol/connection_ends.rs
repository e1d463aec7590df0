//! The two ends of a client's connection, as a PROXY header names them.

use std::net::{IpAddr, SocketAddr};

/// Where a client's connection comes from, and where the client has connected to. Every request carries one,
/// so it is smaller than two `SocketAddr`s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionEnds {
    source_ip: IpAddr,
    source_port: u16,
    destination_ip: IpAddr,
    destination_port: u16,
}

impl ConnectionEnds {
    /// An IPv4 address that is mapped into IPv6 is kept as IPv4.
    pub fn new(source: SocketAddr, destination: SocketAddr) -> Self {
        Self {
            source_ip: source.ip().to_canonical(),
            source_port: source.port(),
            destination_ip: destination.ip().to_canonical(),
            destination_port: destination.port(),
        }
    }

    pub fn client(&self) -> IpAddr {
        self.source_ip
    }

    pub fn source(&self) -> SocketAddr {
        SocketAddr::new(self.source_ip, self.source_port)
    }

    pub fn destination(&self) -> SocketAddr {
        SocketAddr::new(self.destination_ip, self.destination_port)
    }

    /// The ends for a request of `client`. If a trusted proxy has named that client in a header, its port is
    /// not known, and is given as 0.
    #[inline]
    pub(crate) fn of_client(self, client: IpAddr) -> Self {
        if client == self.source_ip {
            return self;
        }
        Self { source_ip: client, source_port: 0, ..self }
    }
}
