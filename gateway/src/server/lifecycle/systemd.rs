//! Tells systemd the state of the service, as in sd_notify(3). The `sd-notify` crate cannot reach an
//! abstract socket.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Sends one assignment, such as `READY=1`, to systemd. Outside systemd this does nothing.
pub fn notify(assignment: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let send = || {
        let address = match socket.as_bytes().strip_prefix(b"@") {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&socket)?,
        };
        UnixDatagram::unbound()?.send_to_addr(format!("{assignment}\n").as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::debug!("cannot notify systemd: {error}");
    }
}
