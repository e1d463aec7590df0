//! The sockets, files and threads that admission needs for `auth`, `basic_auth`, `jwt`, `files` and shared limits.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_config::{Jwt, Users};
use evenkeel_policy::{
    Attempts, Claims, Failure, FileSearch, FoundFile, KeySource, Services, SignIn, StoreAnswer,
    StoreCharge, Subrequest, SubrequestResponse, TokenFault,
};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::resources::Pipeline;
use crate::files::{self, FileBody};

/// Password hashes are slow on purpose, and guesses must not take every core.
static HASHING: Semaphore = Semaphore::const_new(1);
static WAITING_TO_HASH: Semaphore = Semaphore::const_new(64);

impl Services for Pipeline {
    type Body = FileBody;

    async fn send(
        &self,
        request: Subrequest,
        attempts: &mut Attempts,
    ) -> Result<SubrequestResponse, Failure> {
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

    async fn verify_token(
        &self,
        source: &KeySource,
        jwt: &Jwt,
        token: Result<&str, TokenFault>,
    ) -> Result<Arc<Claims>, TokenFault> {
        source.verify(token?, jwt, SystemTime::now()).await
    }

    async fn find_file(&self, search: FileSearch<'_>) -> io::Result<Option<FoundFile<FileBody>>> {
        files::find(search).await
    }

    async fn charge_store(&self, charges: Vec<StoreCharge>) -> Option<Vec<StoreAnswer>> {
        let store = self.shared.generation().store.clone()?;
        store.charge(charges).await
    }

    fn refund_store(&self, charge: StoreCharge) {
        if let Some(store) = &self.shared.generation().store {
            store.refund(charge);
        }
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
