//! One case, in each proxy's configuration language. Each peer is set up as an operator who wants
//! speed would set it up.

pub mod evenkeel;
pub mod haproxy;
pub mod nginx;

use std::net::SocketAddr;
use std::path::Path;

use super::case::Case;

/// One proxy's place in one case.
pub struct Setting<'a> {
    pub case: Case,
    /// It holds what the case needs of these: the files of [`crate::certificate::write`], the
    /// backends' certificate as origin.pem, and the assets under www.
    pub directory: &'a Path,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub auth_service: SocketAddr,
    /// Each backend's address and weight.
    pub backends: Vec<(SocketAddr, u32)>,
}
