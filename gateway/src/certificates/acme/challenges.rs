//! The answers to the CA's challenges, which any gateway may be asked for.
//!
//! The gateway that orders puts each answer in storage. A gateway reads them when it is asked for one, and
//! trusts a read for [`FRESH`], so strangers cause a few reads a second at most. The gateway that orders waits
//! for longer than that before it calls the CA, so no read from before the answer was stored is trusted.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_config::{AcmeConfig, crypto_provider};
use evenkeel_policy::HttpChallenges;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::sign::CertifiedKey;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::storage::{Challenge, Proof, Storage};

const FRESH: Duration = Duration::from_millis(250);
/// How long a read is waited for. After that, requests go on with the answers that are known.
const READ_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_WAITING_REQUESTS: usize = 1_024;
/// One name is validated at a time, but the CA may still be busy with those of attempts that broke off.
const MAX_STORED: usize = 8;

/// The answers that listeners give to the CA while it validates a name.
pub struct Challenges {
    pub http: Arc<HttpChallenges>,
    state: Mutex<State>,
    waiting_requests: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    /// Where the answers are stored; `None` without `acme`.
    folder: Option<PathBuf>,
    last_read: Option<Read>,
    stored: Vec<Challenge>,
    /// For each name, the certificate that proves it by TLS-ALPN-01.
    certificates: HashMap<String, Arc<CertifiedKey>>,
}

/// One read of the stored answers. No other begins until it has ended, so a hang takes one thread.
#[derive(Clone)]
struct Read {
    began: Instant,
    ended: CancellationToken,
}

impl Default for Challenges {
    fn default() -> Self {
        Self {
            http: Arc::default(),
            state: Mutex::default(),
            waiting_requests: Arc::new(Semaphore::new(MAX_WAITING_REQUESTS)),
        }
    }
}

impl Challenges {
    pub(super) fn follow(&self, settings: Option<&AcmeConfig>) {
        let [folder, _] = settings.map_or([None, None], |own| own.storage_folders().map(Some));
        let mut state = self.state.lock();
        if state.folder != folder {
            state.folder = folder;
            state.last_read = None;
        }
    }

    pub fn certificate(&self, name: &str) -> Option<Arc<CertifiedKey>> {
        self.state.lock().certificates.get(name).cloned()
    }

    /// Call this before a request that may be the CA's is answered. If it gives a future, the answers may be
    /// out of date until that has ended.
    #[cold]
    pub fn refresh(self: &Arc<Self>) -> Option<BoxFuture<'static, ()>> {
        let asked_at = Instant::now();
        let read = self.read_for(asked_at)?;
        if read.ended.is_cancelled() || asked_at >= read.began + READ_TIMEOUT {
            return None;
        }
        let permit = self.waiting_requests.clone().try_acquire_owned().ok()?;
        let challenges = self.clone();
        Some(Box::pin(async move {
            let _permit = permit;
            // A slow read may have begun too early for this request, which then needs the next one.
            if read.ends_in_time().await
                && let Some(next) = challenges.read_for(asked_at)
            {
                next.ends_in_time().await;
            }
        }))
    }

    /// Gives the last read if it is under way, or fresh for a request from `asked_at`. Otherwise it begins one.
    fn read_for(self: &Arc<Self>, asked_at: Instant) -> Option<Read> {
        let mut state = self.state.lock();
        if let Some(last) = &state.last_read
            && (!last.ended.is_cancelled() || asked_at <= last.began + FRESH)
        {
            return Some(last.clone());
        }
        let (challenges, folder) = (self.clone(), state.folder.clone()?);
        let read = Read { began: Instant::now(), ended: CancellationToken::new() };
        state.last_read = Some(read.clone());
        drop(state);
        let end = read.ended.clone().drop_guard();
        spawn_blocking(move || {
            let _end = end;
            match Storage::read_challenges(&folder) {
                Ok(stored) => challenges.take(folder, stored),
                Err(error) => tracing::debug!("cannot read ACME's challenges: {error}"),
            }
        });
        Some(read)
    }

    fn take(&self, folder: PathBuf, mut stored: Vec<Challenge>) {
        stored.truncate(MAX_STORED);
        if self.state.lock().stored == stored {
            return;
        }
        let (mut answers, mut certificates) = (Vec::new(), HashMap::new());
        for Challenge { name, proof } in stored.clone() {
            match proof {
                Proof::Http { token, answer } => answers.push((token, answer)),
                Proof::TlsAlpn { digest } => match challenge_certificate(&name, &digest) {
                    Ok(certificate) => drop(certificates.insert(name, certificate)),
                    Err(error) => tracing::warn!(name, "cannot answer TLS-ALPN-01: {error:#}"),
                },
            }
        }
        let mut state = self.state.lock();
        if state.folder == Some(folder) {
            self.http.replace(answers);
            state.certificates = certificates;
            state.stored = stored;
        }
    }
}

impl Read {
    async fn ends_in_time(&self) -> bool {
        timeout_at(self.began + READ_TIMEOUT, self.ended.cancelled()).await.is_ok()
    }
}

/// Returns once every gateway would give this answer. The caller holds the lease.
pub async fn publish(storage: &Storage, challenge: Challenge) -> anyhow::Result<()> {
    let mut all = storage.challenges().await?;
    all.retain(|other| other.name != challenge.name);
    all.insert(0, challenge);
    all.truncate(MAX_STORED);
    storage.save_challenges(&all).await?;
    sleep(2 * FRESH).await;
    Ok(())
}

/// Removes the answer for `name`, if there is one. The caller holds the lease.
pub async fn withdraw(storage: &Storage, name: &str) -> anyhow::Result<()> {
    let mut all = storage.challenges().await?;
    let Some(index) = all.iter().position(|own| own.name == name) else { return Ok(()) };
    all.remove(index);
    storage.save_challenges(&all).await
}

fn challenge_certificate(name: &str, digest: &[u8; 32]) -> anyhow::Result<Arc<CertifiedKey>> {
    let (mut params, key) = (CertificateParams::new([name.into()])?, KeyPair::generate()?);
    params.custom_extensions.push(CustomExtension::new_acme_identifier(digest));
    let certificate = params.self_signed(&key)?;
    let signer = crypto_provider().key_provider.load_private_key(key.into())?;
    Ok(Arc::new(CertifiedKey::new(vec![certificate.into()], signer)))
}
