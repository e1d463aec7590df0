//! What may be told of a configuration: its settings without secrets, its hash, what a reload changes, and
//! why a file is refused. This folder may use the whole crate.
//!
//! Nothing from a file is shown unless a rule here allows it. So the text of a new key is hidden until it
//! is listed in `exposure`.

mod changes;
mod exposure;
mod named_files;
pub mod parts;
mod refusal;
pub mod setting;
mod shape;
#[cfg(test)]
mod tests;

use std::fmt;
use std::num::NonZeroU32;
use std::sync::OnceLock;

use aws_lc_rs::pbkdf2::{PBKDF2_HMAC_SHA256, derive};
use parking_lot::Mutex;
use serde_json::value::{RawValue, to_raw_value};

use self::named_files::NamedFiles;
use self::parts::Parts;
use crate::Config;
use crate::values::digest::{Digest, sha256};

/// Anyone who can read the metrics has the hash, and may know all of the file but a short secret. Each of
/// their guesses then costs this many rounds of PBKDF2.
const ROUNDS_WITH_SECRETS: NonZeroU32 = NonZeroU32::MIN.saturating_add(99_999);
const HASH_BYTES: usize = 8;

/// The last digest of secrets that was stretched, and the result. Most changes leave every secret alone.
static LAST_STRETCHED: Mutex<Option<(Digest, Digest)>> = Mutex::new(None);

/// The settings of the main file and of those that it includes, as one document.
#[derive(Default)]
pub struct EffectiveConfig {
    parts: Parts,
    named_files: NamedFiles,
    /// The digest of the parts that have no secret, and of the places of the others.
    public: Digest,
    /// The digest of the parts that have secrets, if there are any. It must never be shown.
    secret: Option<Digest>,
    /// Only the admin API asks for this.
    shown: OnceLock<Box<RawValue>>,
    hash: OnceLock<String>,
}

impl EffectiveConfig {
    /// `parts` are the settings that `config` was made from.
    pub(crate) fn new(parts: Parts, config: &Config) -> Self {
        let named_files = NamedFiles::of(config);
        let (mut public, mut secret) = (Vec::new(), Vec::new());
        let of_parts = parts.iter().map(|part| (&part.digest[..], part.has_secrets));
        for (digest, has_secrets) in
            of_parts.chain([(&named_files.digest[..], named_files.has_secrets)])
        {
            public.push(u8::from(has_secrets));
            (if has_secrets { &mut secret } else { &mut public }).extend_from_slice(digest);
        }
        let secret = (!secret.is_empty()).then(|| sha256(&secret));
        Self { parts, named_files, public: sha256(&public), secret, ..Self::default() }
    }

    /// The settings as JSON, without secrets. Keys that the files leave out are left out here too.
    pub fn without_secrets(&self) -> &RawValue {
        self.shown.get_or_init(|| to_raw_value(&self.parts).unwrap_or_default())
    }

    /// Sixteen hex digits that stand for the settings, secrets included, however the files are laid out.
    /// The first call is slow on purpose if a part with a secret has changed, so no request thread may make it.
    pub fn hash(&self) -> String {
        let hash = self.hash.get_or_init(|| {
            let stretched = self.secret.map(stretch).unwrap_or_default();
            const_hex::encode(&sha256(&[self.public, stretched].concat())[..HASH_BYTES])
        });
        hash.clone()
    }
}

fn stretch(secret: Digest) -> Digest {
    let last = *LAST_STRETCHED.lock();
    if let Some((_, stretched)) = last.filter(|(known, _)| *known == secret) {
        return stretched;
    }
    let (salt, mut stretched) = (b"evenkeel configuration", Digest::default());
    derive(PBKDF2_HMAC_SHA256, ROUNDS_WITH_SECRETS, salt, &secret, &mut stretched);
    *LAST_STRETCHED.lock() = Some((secret, stretched));
    stretched
}

impl fmt::Debug for EffectiveConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EffectiveConfig")
    }
}
