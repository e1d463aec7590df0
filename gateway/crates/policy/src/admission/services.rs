//! What admission asks the gateway to do for it, since the policy touches no socket or disk itself.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{Jwt, Users};
use tokio::time::Instant;

use crate::admission::subrequest::{Subrequest, SubrequestResponse};
use crate::forward::attempts::Attempts;
use crate::forward::failure::Failure;
use crate::protocol::content_coding::Coding;
use crate::protocol::file_version::FileVersion;
use crate::routing::limits::key::StoreKey;
use crate::routing::limits::shared::StoreAnswer;
use crate::tokens::claims::Claims;
use crate::tokens::fault::TokenFault;
use crate::tokens::key_source::KeySource;

pub enum SignIn {
    /// The user of this name has signed in.
    Passed(String),
    Refused,
    /// Too many passwords are waiting to be hashed.
    Busy,
}

/// Where to look for a request's file.
pub struct FileSearch<'a> {
    /// The real path of whatever is found must lie inside this directory, unless `follows_links` is set.
    pub root: &'a Path,
    /// Whether a link under `root` may lead out of it.
    pub follows_links: bool,
    /// Paths under `root`, in the order to try them. One that ends in a slash must be a directory, and any
    /// other a regular file.
    pub paths: &'a [PathBuf],
    /// The precompressed forms to try in place of the file that is found, in order.
    pub codings: &'a [Coding],
    /// When the request had come. The answer must reflect every change that was made before then.
    pub asked_at: Instant,
}

pub struct FoundFile<Body> {
    /// The file's place among the paths that were tried.
    pub index: usize,
    /// The coding of the precompressed form that `content` belongs to, if one was found.
    pub coding: Option<Coding>,
    /// `None` for a directory.
    pub content: Option<(FileVersion, Body)>,
}

/// What a request asks of one count in the store.
pub struct StoreCharge {
    pub key: StoreKey,
    /// How long the key takes to regain one request.
    pub interval: Duration,
    pub burst: u32,
    /// How many requests the gateway would like to admit. Fewer will do.
    pub wanted: u32,
    /// As far as this gateway knows, the key had its whole burst before this request.
    pub is_new_key: bool,
}

/// The gateway implements it with sockets, files and threads, and `explain` with placeholders.
#[allow(async_fn_in_trait, reason = "no user is outside this workspace")]
pub trait Services {
    /// A file that is being sent.
    type Body;

    /// Forwards a request of the gateway's own, and gives the final response.
    async fn send(
        &self,
        request: Subrequest,
        attempts: &mut Attempts,
    ) -> Result<SubrequestResponse, Failure>;

    /// Checks a name and a password, if the request has any.
    async fn sign_in(&self, users: &Arc<Users>, credentials: Option<(&str, &str)>) -> SignIn;

    /// Checks a request's bearer token. `token` is an error if the request does not have exactly one.
    async fn verify_token(
        &self,
        source: &KeySource,
        jwt: &Jwt,
        token: Result<&str, TokenFault>,
    ) -> Result<Arc<Claims>, TokenFault>;

    /// Finds and opens the first of the search's paths that exists.
    async fn find_file(&self, search: FileSearch<'_>) -> io::Result<Option<FoundFile<Self::Body>>>;

    /// Charges a request to all these counts in the store, or to none, and gives an answer for each. `None` means
    /// that the store has not answered in time.
    async fn charge_store(&self, charges: Vec<StoreCharge>) -> Option<Vec<StoreAnswer>>;

    /// Returns a charge to the store, without waiting.
    fn refund_store(&self, charge: StoreCharge);
}
