//! What admission asks the gateway to do for it, since the policy touches no socket or disk itself.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evenkeel_config::Users;
use http::{Request, Response};

use crate::admission::subrequest::Subrequest;
use crate::forward::attempts::Attempts;
use crate::forward::failure::Failure;
use crate::protocol::file_version::FileVersion;
use crate::protocol::message::OwnedFields;

pub enum SignIn {
    /// The user of this name has signed in.
    Passed(String),
    Refused,
    /// Too many passwords are waiting to be hashed.
    Busy,
}

pub struct FoundFile {
    /// The file's place among the paths that were tried.
    pub index: usize,
    /// The file's path with all links followed.
    pub real_path: PathBuf,
    pub version: FileVersion,
}

/// The gateway implements it with sockets, files and threads, and `explain` with placeholders.
#[allow(async_fn_in_trait, reason = "no user is outside this workspace")]
pub trait Services {
    /// A file that is being sent.
    type Body;

    /// Forwards a request of the gateway's own, and gives the status and the fields of the final response.
    async fn send(
        &self,
        request: Subrequest,
        attempts: &mut Attempts,
    ) -> Result<(u16, OwnedFields), Failure>;

    /// Checks a name and a password, if the request has any.
    async fn sign_in(&self, users: &Arc<Users>, credentials: Option<(&str, &str)>) -> SignIn;

    /// The first of `paths` that exists. Its real path must lie inside `root`. One that ends in
    /// a slash must be a directory, and any other a regular file.
    async fn find_file(&self, root: &Path, paths: Vec<PathBuf>) -> io::Result<Option<FoundFile>>;

    /// Answers a GET or HEAD, with its ranges and dates. The type goes by `name`.
    async fn read_file(
        &self,
        path: &Path,
        name: &Path,
        request: Request<()>,
    ) -> io::Result<Response<Self::Body>>;
}
