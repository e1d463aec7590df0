//! One provider's keys, between the requests that need them and the task that reads them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arc_swap::ArcSwapOption;
use evenkeel_config::{Jwt, KeyLocation, KeySet};
use evenkeel_pool::PerThread;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::tokens::claims::Claims;
use crate::tokens::fault::TokenFault;
use crate::tokens::signed_token::SignedToken;
use crate::tokens::verified_tokens::VerifiedTokens;

/// The longest that a request waits for a key.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// The same while reads are failing, so that requests do not pile up behind a provider that hangs.
const MAX_WAIT_WHILE_FAILING: Duration = Duration::from_secs(2);

/// The last good keys from one file or URL. Every route that names the location shares the source, and the
/// source outlives reloads.
pub struct KeySource {
    pub location: KeyLocation,
    /// `None` until a read has worked.
    keys: ArcSwapOption<Keys>,
    /// `keys` is replaced only under this channel's lock, so a request that it wakes sees the new keys.
    last_read: watch::Sender<LastRead>,
    /// The number of requests that wait for a read.
    waiting: watch::Sender<usize>,
}

/// One version of a key set. The tokens that it has verified go with it, so none outlasts a withdrawn key.
struct Keys {
    document: Vec<u8>,
    set: KeySet,
    verified: PerThread<Mutex<VerifiedTokens>>,
}

#[derive(Default)]
struct LastRead {
    started: Option<Instant>,
    error: Option<String>,
}

impl KeySource {
    pub(crate) fn new(location: KeyLocation) -> Self {
        Self {
            location,
            keys: ArcSwapOption::empty(),
            last_read: watch::Sender::new(LastRead::default()),
            waiting: watch::Sender::new(0),
        }
    }

    /// Gives the claims of `token` if it is genuine, and valid for `jwt` at `now`.
    pub async fn verify(
        &self,
        token: &str,
        jwt: &Jwt,
        now: SystemTime,
    ) -> Result<Arc<Claims>, TokenFault> {
        if let Some(claims) = self.remembered(token) {
            return claims.validity.check(jwt, now).map(|()| claims);
        }
        let signed = SignedToken::parse(token)?;
        // Checked first, so that an expired token or another provider's costs no signature check and no read.
        signed.validity.check(jwt, now)?;
        self.check_signature_or_wait(token, &signed).await
    }

    fn remembered(&self, token: &str) -> Option<Arc<Claims>> {
        self.keys.load().as_ref()?.verified.local().lock().get(token)
    }

    /// A key counts as unknown only if a read that began after the request came does not have it. An earlier
    /// read may have missed a key that was published just before the token was signed.
    async fn check_signature_or_wait(
        &self,
        token: &str,
        signed: &SignedToken<'_>,
    ) -> Result<Arc<Claims>, TokenFault> {
        let asked_at = Instant::now();
        let mut reads = self.last_read.subscribe();
        let mut waiter = None;
        loop {
            let (is_recent, has_failed) = {
                let read = reads.borrow_and_update();
                (read.started >= Some(asked_at), read.error.is_some())
            };
            match self.check_signature(token, signed) {
                Err(TokenFault::UnknownKey) if !is_recent => {}
                Err(TokenFault::UnknownKey) if has_failed => {
                    return Err(TokenFault::KeysUnavailable);
                }
                verdict => return verdict,
            }
            waiter.get_or_insert_with(|| {
                self.waiting.send_modify(|count| *count += 1);
                scopeguard::guard((), |()| self.waiting.send_modify(|count| *count -= 1))
            });
            let deadline = asked_at + if has_failed { MAX_WAIT_WHILE_FAILING } else { MAX_WAIT };
            if timeout_at(deadline, reads.changed()).await.is_err() {
                return Err(TokenFault::KeysUnavailable);
            }
        }
    }

    fn check_signature(
        &self,
        token: &str,
        signed: &SignedToken<'_>,
    ) -> Result<Arc<Claims>, TokenFault> {
        let keys = self.keys.load();
        let keys = keys.as_ref().ok_or(TokenFault::UnknownKey)?;
        let claims = Arc::new(signed.verify(&keys.set)?);
        keys.verified.local().lock().insert(token.into(), claims.clone());
        Ok(claims)
    }

    /// Returns once some request waits for a read.
    pub async fn until_wanted(&self) {
        let _ = self.waiting.subscribe().wait_for(|&count| count > 0).await;
    }

    /// Returns once a read that began at `since` or later has ended.
    pub async fn until_read(&self, since: Instant) {
        let _ = self.last_read.subscribe().wait_for(|read| read.started >= Some(since)).await;
    }

    /// Takes the result of a read, and wakes the requests that wait. A failure leaves the keys as they were.
    /// Reads may overlap during a reload, and then the one that began later counts.
    pub fn record_read(&self, started: Instant, document: Result<Vec<u8>, String>) {
        let keys = document.and_then(|document| self.keys_of(document));
        self.last_read.send_if_modified(|read| {
            if read.started > Some(started) {
                return false;
            }
            let error = keys.map(|keys| self.keys.store(Some(keys))).err();
            *read = LastRead { started: Some(started), error };
            true
        });
    }

    /// Takes the key set that an earlier process had, unless this one has read its own.
    pub fn restore(&self, document: Vec<u8>) {
        let Ok(keys) = self.keys_of(document) else { return };
        self.last_read.send_modify(|_| {
            if self.keys.load().is_none() {
                self.keys.store(Some(keys));
            }
        });
    }

    /// An unchanged document gives the keys in force, with the tokens that they remember.
    fn keys_of(&self, document: Vec<u8>) -> Result<Arc<Keys>, String> {
        if let Some(same) = self.keys.load_full().filter(|keys| keys.document == document) {
            return Ok(same);
        }
        let set = KeySet::parse(&document)?;
        Ok(Arc::new(Keys { document, set, verified: PerThread::default() }))
    }

    /// The key set in force, as it was read.
    pub fn document(&self) -> Option<Vec<u8>> {
        self.keys.load().as_ref().map(|keys| keys.document.clone())
    }

    pub fn usable_keys(&self) -> usize {
        self.keys.load().as_ref().map_or(0, |keys| keys.set.usable_keys())
    }

    /// Why each key of the set in force that cannot be used is left out.
    pub fn skipped_keys(&self) -> Vec<&'static str> {
        self.keys.load().as_ref().map(|keys| keys.set.skipped.clone()).unwrap_or_default()
    }

    /// Why the last read failed, or gave no key that can be used.
    pub fn problem(&self) -> Option<String> {
        let error = self.last_read.borrow().error.clone();
        error.or_else(|| self.keys.load().as_ref()?.set.fault())
    }
}
