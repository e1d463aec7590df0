//! The TLS sessions that backends can resume.
//!
//! rustls files sessions under the server's name, but a pool's backends share one name and not their ticket
//! keys. So each backend, under each pool's settings, has a client configuration with a store of its own.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use evenkeel_config::{Address, BackendTls};
use parking_lot::Mutex;
use pingora_core::Result;
use rustls::ClientConfig;
use tokio::time::Instant;

use super::client_config;
use crate::upstream::transport::ConnectionKey;

/// Further backends get full handshakes. Evicting for them would leave a round robin with no hit at all.
const MAX_BACKENDS: usize = 10_000;
/// A resumed session shows no certificate, and yields the ticket for the next. Without this limit a
/// certificate could go on working long after it has expired.
const MAX_AGE: Duration = Duration::from_secs(3_600);

static SESSIONS: LazyLock<Sessions> = LazyLock::new(|| Sessions::new(MAX_BACKENDS));

/// The configuration for a handshake with `backend`, which holds the sessions of earlier handshakes.
pub fn config_for(backend: Address, settings: &BackendTls) -> Result<Arc<ClientConfig>> {
    SESSIONS.config_for(backend, settings, Instant::now())
}

/// Forgets the sessions whose key is not in `listed`, and with them their CAs and client certificates.
pub fn forget_other_sessions(listed: &HashSet<ConnectionKey>) {
    SESSIONS.forget_others(listed);
}

struct Sessions {
    by_backend: Mutex<HashMap<ConnectionKey, Remembered>>,
    limit: usize,
}

struct Remembered {
    config: Arc<ClientConfig>,
    expires: Instant,
}

impl Sessions {
    fn new(limit: usize) -> Self {
        Self { by_backend: Mutex::default(), limit }
    }

    fn config_for(
        &self,
        backend: Address,
        settings: &BackendTls,
        now: Instant,
    ) -> Result<Arc<ClientConfig>> {
        let key = ConnectionKey::new(backend, Some(settings));
        if let Some(known) = self.by_backend.lock().get(&key).filter(|known| now < known.expires) {
            return Ok(known.config.clone());
        }
        let config = Arc::new(client_config::build(settings)?);
        let mut by_backend = self.by_backend.lock();
        if by_backend.len() < self.limit || by_backend.contains_key(&key) {
            by_backend.insert(key, Remembered { config: config.clone(), expires: now + MAX_AGE });
        }
        Ok(config)
    }

    fn forget_others(&self, listed: &HashSet<ConnectionKey>) {
        // They are freed when this is dropped, with no lock held.
        let _removed: Vec<_> =
            self.by_backend.lock().extract_if(|key, _| !listed.contains(key)).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sessions_are_kept_within_the_limit_until_they_are_old_or_their_backend_is_removed() {
        let (sessions, settings, start) = (Sessions::new(2), BackendTls::default(), Instant::now());
        let backend = |port| Address::Ip(([127, 0, 0, 1], port).into());
        let config = |port, now| sessions.config_for(backend(port), &settings, now).unwrap();
        let is_kept = |port, now| Arc::ptr_eq(&config(port, now), &config(port, now));
        assert_eq!([1, 2, 3].map(|port| is_kept(port, start)), [true, true, false]);

        assert!(!Arc::ptr_eq(&config(1, start), &config(1, start + MAX_AGE)));
        assert!(is_kept(1, start + MAX_AGE));

        sessions.forget_others(&[ConnectionKey::new(backend(1), Some(&settings))].into());
        assert_eq!([1, 3, 2].map(|port| is_kept(port, start)), [true, true, false]);
    }
}
