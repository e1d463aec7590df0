//! Binds every address before anything else starts. Left to Pingora, a port in use is tried for 30
//! seconds, and the process then lives on without it.

use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use socket2::{Domain, Socket, Type};

use crate::config::Config;

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

/// A non-blocking socket and its real address, which differs from the configured one for port 0.
pub type Bound = (SocketAddr, TcpListener);

pub struct Listeners {
    pub proxy: Vec<Bound>,
    pub admin: Option<Bound>,
    pub metrics: Option<Bound>,
}

impl Listeners {
    pub fn bind(config: &Config) -> anyhow::Result<Self> {
        let proxy = config.listeners.iter().enumerate();
        Ok(Self {
            proxy: proxy
                .map(|(index, listener)| bind(listener.address, &format!("listeners[{index}]")))
                .collect::<Result<_, _>>()?,
            admin: config.admin.as_ref().map(|admin| bind(admin.address, "admin")).transpose()?,
            metrics: config.metrics.address.map(|address| bind(address, "metrics")).transpose()?,
        })
    }
}

fn bind(address: SocketAddr, key: &str) -> anyhow::Result<Bound> {
    let bind = || -> std::io::Result<Bound> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            // As in nginx, so that 0.0.0.0:80 and [::]:80 can both be listed.
            socket.set_only_v6(true)?;
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        let listener = TcpListener::from(socket);
        Ok((listener.local_addr()?, listener))
    };
    bind().with_context(|| format!("{key}.address: cannot listen on {address}"))
}
