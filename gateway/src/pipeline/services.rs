//! The sockets, files and threads that admission needs for `auth`, `basic_auth` and `files`.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evenkeel_config::Users;
use evenkeel_policy::message::OwnedFields;
use evenkeel_policy::{Attempts, Failure, FoundFile, Services, SignIn, Subrequest};
use http::{Request, Response};
use nix::errno::Errno;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tower_http::services::ServeFile;
use tower_http::services::fs::ServeFileSystemResponseBody;

use super::file_versions::version_of;
use super::resources::Pipeline;

/// Password hashes are slow on purpose, and guesses must not take every core.
static HASHING: Semaphore = Semaphore::const_new(1);
static WAITING_TO_HASH: Semaphore = Semaphore::const_new(64);

/// A file that is being sent.
pub type FileBody = Box<ServeFileSystemResponseBody>;

impl Services for Pipeline {
    type Body = FileBody;

    async fn send(
        &self,
        request: Subrequest,
        attempts: &mut Attempts,
    ) -> Result<(u16, OwnedFields), Failure> {
        self.forward_subrequest(request, attempts).await
    }

    async fn sign_in(&self, users: &Arc<Users>, credentials: Option<(&str, &str)>) -> SignIn {
        let Some((name, password)) = credentials else { return SignIn::Refused };
        let verdict = if users.remembers(name, password) {
            Some(true)
        } else {
            verify(users.clone(), name, password).await
        };
        match verdict {
            Some(true) => SignIn::Passed(name.into()),
            Some(false) => SignIn::Refused,
            None => SignIn::Busy,
        }
    }

    async fn find_file(&self, root: &Path, paths: Vec<PathBuf>) -> io::Result<Option<FoundFile>> {
        let root = root.to_owned();
        let find = move || {
            // Anew each time, since a deployment may point the root elsewhere.
            let Some(root) = unless_missing(root.canonicalize())? else { return Ok(None) };
            for (index, path) in paths.iter().enumerate() {
                if let Some(real_path) = unless_missing(inside(&root, path))? {
                    let version = version_of(&real_path)?;
                    return Ok(Some(FoundFile { index, real_path, version }));
                }
            }
            Ok(None)
        };
        spawn_blocking(find).await?
    }

    async fn read_file(
        &self,
        path: &Path,
        name: &Path,
        request: Request<()>,
    ) -> io::Result<Response<Self::Body>> {
        let kind = mime_guess::from_path(name).first_or_octet_stream();
        let mut file = ServeFile::new_with_mime(path, &kind).ignore_multi_range_requests(true);
        Ok(file.try_call(request).await?.map(Box::new))
    }
}

/// Hashes a password off the request's thread. `None` if too many are waiting for that.
async fn verify(users: Arc<Users>, name: &str, password: &str) -> Option<bool> {
    let _waiting = WAITING_TO_HASH.try_acquire().ok()?;
    let hashing = HASHING.acquire().await.ok()?;
    let (name, password) = (name.to_owned(), password.to_owned());
    let verify = move || {
        let _hashing = hashing;
        // A browser's first requests come together.
        users.remembers(&name, &password) || users.verify(&name, &password)
    };
    spawn_blocking(verify).await.ok()
}

/// The real path of `path`, which counts as missing if a link leads out of `root`.
fn inside(root: &Path, path: &Path) -> io::Result<PathBuf> {
    let real = root.join(path).canonicalize()?;
    let wants_directory = path.as_os_str().as_bytes().ends_with(b"/");
    let is_right =
        real.starts_with(root) && if wants_directory { real.is_dir() } else { real.is_file() };
    is_right.then_some(real).ok_or(ErrorKind::NotFound.into())
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    result.map(Some).or_else(|error| match error.kind() {
        NotFound | NotADirectory | InvalidFilename | InvalidInput => Ok(None),
        _ if error.raw_os_error() == Some(Errno::ELOOP as i32) => Ok(None),
        _ => Err(error),
    })
}
