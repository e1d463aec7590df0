//! Binds every address before anything else starts, so that a port in use fails at once.

use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use evenkeel_config::{Config, ListenerId};
use socket2::{Domain, Socket, Type};

/// The backlog that each listener asks for. The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// A non-blocking socket and its real address, which differs from the configured one for port 0.
pub type Bound = (SocketAddr, TcpListener);

/// The sockets that the process binds or inherits when it starts.
pub struct Listeners {
    /// The sockets for clients, in the order of their addresses.
    pub proxy: Vec<(ListenerId, Bound)>,
    pub admin: Option<Bound>,
    pub metrics: Option<Bound>,
}

impl Listeners {
    /// Gets a socket for each address in `config`: from `inherited` if one is there, and otherwise
    /// by binding. The inherited sockets that are left over are closed.
    pub fn bind(config: &Config, mut inherited: Vec<TcpListener>) -> anyhow::Result<Self> {
        let mut open = |address: SocketAddr, key: &str| match inherited
            .iter()
            .position(|socket| socket.local_addr().is_ok_and(|own| own == address))
        {
            Some(at) => Ok((address, inherited.swap_remove(at))),
            None => bind(address, key, false),
        };
        let proxy = config.listeners_by_address().into_iter();
        Ok(Self {
            proxy: proxy
                .map(|(index, listener)| {
                    Ok((listener.id(), open(listener.address, &format!("listeners[{index}]"))?))
                })
                .collect::<anyhow::Result<_>>()?,
            admin: config.admin.as_ref().map(|admin| open(admin.address, "admin")).transpose()?,
            metrics: config.metrics.address.map(|address| open(address, "metrics")).transpose()?,
        })
    }

    /// Binds only the admin and metrics addresses of `config`.
    pub fn bind_for_admin(config: &Config) -> anyhow::Result<Self> {
        let admin = config.admin.as_ref().map(|admin| bind(admin.address, "admin", false));
        let metrics = config.metrics.address.map(|address| bind(address, "metrics", false));
        Ok(Self { proxy: Vec::new(), admin: admin.transpose()?, metrics: metrics.transpose()? })
    }

    /// Returns second handles on the admin and metrics sockets, to be sent to a successor.
    pub fn duplicate(&self) -> std::io::Result<Vec<TcpListener>> {
        self.admin.iter().chain(&self.metrics).map(|(_, socket)| socket.try_clone()).collect()
    }
}

/// Binds `address`; `key` names its setting in an error. With `shares_port`, the socket may share
/// its port with another socket that allows that.
pub fn bind(address: SocketAddr, key: &str, shares_port: bool) -> anyhow::Result<Bound> {
    let bind = || -> std::io::Result<Bound> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            // As in nginx, so that 0.0.0.0:80 and [::]:80 can both be listed.
            socket.set_only_v6(true)?;
        }
        socket.set_reuse_port(shares_port)?;
        // Accepted sockets inherit this option, which saves each a system call.
        socket.set_tcp_nodelay(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        socket.set_reuse_port(false)?;
        socket.set_nonblocking(true)?;
        let listener = TcpListener::from(socket);
        Ok((listener.local_addr()?, listener))
    };
    bind().with_context(|| format!("{key}.address: cannot listen on {address}"))
}
