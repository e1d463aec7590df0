//! What may be told of a configuration: its settings without secrets, its hash, what a reload changes, and
//! why a file is refused. This folder may use the whole crate.
//!
//! Nothing from a file is shown unless a rule here allows it. So the text of a new key is hidden until it
//! is listed in `exposure`.

mod changes;
mod exposure;
mod named_files;
mod refusal;
pub mod setting;
mod shape;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU32;

use aws_lc_rs::digest::{Context, SHA256};
use aws_lc_rs::pbkdf2::{PBKDF2_HMAC_SHA256, derive};
use serde_json::value::{RawValue, to_raw_value};

use self::named_files::NamedFiles;
use self::setting::Setting;
use crate::Config;

/// Anyone who can read the metrics has the hash, and may know all of the file but a short secret. Each of
/// their guesses then costs this many rounds of PBKDF2.
const ROUNDS_WITH_SECRETS: NonZeroU32 = NonZeroU32::MIN.saturating_add(99_999);
const HASH_BYTES: usize = 8;

/// The settings of the main file and of those that it includes, as one document.
#[derive(Default)]
pub struct EffectiveConfig {
    shown: Box<RawValue>,
    /// The SHA-256 of the settings with their secrets, and of `named_files`. It must never be shown.
    digest: Vec<u8>,
    has_secrets: bool,
    named_files: NamedFiles,
    /// A quick digest of each listener, route and pool, and of each other top-level key as a whole. They tell
    /// what a reload has changed, and never leave the process.
    parts: BTreeMap<String, Vec<u64>>,
}

impl EffectiveConfig {
    /// `settings` are the merged files that `config` was read from.
    pub(crate) fn new(settings: &Setting, config: &Config) -> serde_json::Result<Self> {
        let shown = to_raw_value(&settings.without_secrets())?;
        let whole = serde_json::to_string(&settings.with_secrets())?;
        let named_files = NamedFiles::of(config);
        let mut digest = Context::new(&SHA256);
        digest.update(whole.as_bytes());
        digest.update(&named_files.digest);
        Ok(Self {
            has_secrets: named_files.has_secrets || settings.has_secrets(),
            shown,
            digest: digest.finish().as_ref().to_vec(),
            named_files,
            parts: settings.digests_of_parts(),
        })
    }

    /// The settings as JSON, without secrets. Keys that the files leave out are left out here too.
    pub fn without_secrets(&self) -> &RawValue {
        &self.shown
    }

    /// Sixteen hex digits that stand for the settings, secrets included, however the files are laid out.
    /// This is slow on purpose if there is a secret, so call it once, on a thread that may block.
    pub fn hash(&self) -> String {
        let rounds = if self.has_secrets { ROUNDS_WITH_SECRETS } else { NonZeroU32::MIN };
        let mut hash = [0; HASH_BYTES];
        derive(PBKDF2_HMAC_SHA256, rounds, b"evenkeel configuration", &self.digest, &mut hash);
        const_hex::encode(hash)
    }
}

impl fmt::Debug for EffectiveConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("EffectiveConfig")
    }
}
