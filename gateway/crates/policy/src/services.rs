//! What the policy asks a driver to do for it, since it touches no socket or disk itself.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evenkeel_config::Users;
use http::{Request, Response};

use crate::file_version::FileVersion;
use crate::subrequest::Upstream;

pub struct FoundFile {
    /// Its place among the paths that were tried.
    pub index: usize,
    /// With all links followed.
    pub real_path: PathBuf,
    pub version: FileVersion,
}

#[allow(async_fn_in_trait, reason = "only the gateway implements it")]
pub trait Services: Upstream {
    type Body;

    /// Runs [`Users::verify`] off the request's thread. `None` if too many are waiting for that.
    async fn verify(&self, users: Arc<Users>, name: &str, password: &str) -> Option<bool>;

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
