//! The sockets, files and threads that the policy needs for `auth`, `basic_auth`, `files` and `mirror`.

use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use evenkeel_config::{Address, Protocol, Users};
use evenkeel_policy::{
    Attempts, Failure, FailureKind, FoundFile, Mirror, Outcome, Services, Stage, Subrequest,
    Upstream,
};
use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, Method, Request, Response};
use nix::errno::Errno;
use pingora_http::RequestHeader;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, spawn_blocking};
use tower_http::services::ServeFile;
use tower_http::services::fs::ServeFileSystemResponseBody;

use super::file_versions::version_of;
use crate::upstream::failures::failure;
use crate::upstream::{self, SUBREQUESTS};

/// Password hashes are slow on purpose, and guesses must not take every core.
static HASHING: Semaphore = Semaphore::const_new(1);
static WAITING_TO_HASH: Semaphore = Semaphore::const_new(64);

pub struct Io;

/// A copy of a request that is on its way to the mirror's pool. It goes on when this is dropped.
pub struct SentMirror(AbortHandle);

/// Sends the copy in the background.
pub fn send_mirror(mirror: Box<Mirror>) -> SentMirror {
    SentMirror(tokio::spawn(mirror.send(&Io)).abort_handle())
}

impl SentMirror {
    /// Cancels the copy if the real request's client has left without an answer.
    pub fn request_failed(&self, failure: &Failure, outcome: Outcome) {
        if failure.kind == FailureKind::ClientLeft && outcome.status.is_none() {
            self.0.abort();
        }
    }
}

impl Upstream for Io {
    async fn exchange(
        &self,
        request: &Subrequest,
        backend: Address,
        attempts: &mut Attempts,
    ) -> Result<(u16, HeaderMap), (Failure, Stage)> {
        let at = |stage| move |error: Box<pingora_core::Error>| (failure(&error.into_up()), stage);
        let mut peer = upstream::peer(backend, &attempts.config).map_err(at(Stage::Connecting))?;
        let may_reuse = attempts.config.keepalive && !attempts.needs_new_connection();
        // NTLM signs a connection in, so no other client's request may follow on it.
        let may_reuse = may_reuse && !request.authenticates_connection();
        peer.group_key ^= if may_reuse { attempts.connection_group() } else { rand::random() };
        if !may_reuse {
            upstream::forbid_multiplexing(&mut peer);
        }
        let reservation = upstream::reserve_descriptor(&mut peer, None);
        let (mut session, is_reused) =
            SUBREQUESTS.get_http_session(&peer).await.map_err(at(Stage::Connecting))?;
        drop(reservation);
        attempts.connected(is_reused);
        session.set_read_timeout(peer.options.read_timeout);
        session.set_write_timeout(peer.options.write_timeout);
        let sent = async {
            let is_tls = attempts.config.tls.is_some();
            let head = head(request, backend, attempts.config.protocol, is_tls)?;
            upstream::exchange(&mut session, head, request.body.clone()).await
        };
        let response =
            sent.await.map_err(at(Stage::Sent { can_be_resent: true, was_uploading: false }))?;
        if may_reuse && session.response_done() {
            SUBREQUESTS.release_http_session(session, &peer, peer.options.idle_timeout).await;
        }
        Ok((response.status, response.fields))
    }
}

fn head(
    request: &Subrequest,
    backend: Address,
    protocol: Protocol,
    is_tls: bool,
) -> pingora_core::Result<RequestHeader> {
    let mut head =
        RequestHeader::build(&request.method, &request.target, Some(request.fields.len()))?;
    for (name, value) in &request.fields {
        head.append_header(name.clone(), &value[..])?;
    }
    if !head.headers.contains_key(HOST) {
        head.insert_header(HOST, backend.authority())?;
    }
    if !request.body.is_empty()
        || matches!(request.method, Method::POST | Method::PUT | Method::PATCH)
    {
        head.insert_header(CONTENT_LENGTH, request.body.len())?;
    }
    if protocol == Protocol::Http2 {
        upstream::move_host_to_uri(&mut head, is_tls)?;
    }
    Ok(head)
}

impl Services for Io {
    type Body = ServeFileSystemResponseBody;

    async fn verify(&self, users: Arc<Users>, name: &str, password: &str) -> Option<bool> {
        let _waiting = WAITING_TO_HASH.try_acquire().ok()?;
        let (hashing, name, password) =
            (HASHING.acquire().await.ok()?, name.to_owned(), password.to_owned());
        let verify = move || {
            let _hashing = hashing;
            // A browser's first requests come together.
            users.remembers(&name, &password) || users.verify(&name, &password)
        };
        spawn_blocking(verify).await.ok()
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
        ServeFile::new_with_mime(path, &kind)
            .ignore_multi_range_requests(true)
            .try_call(request)
            .await
    }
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
