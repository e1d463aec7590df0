use std::path::Path;

use subtle::ConstantTimeEq;

use crate::diagnostics::error::ConfigError;
use crate::values::file_store::FileStore;

/// A bearer token. It has no `Debug` or `Display`, so it cannot reach a log by accident.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Reads a file that holds the token and nothing else but white space.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        Self::read_from(FileStore::working_directory(), path)
    }

    pub(crate) fn read_from(store: FileStore<'_>, name: &Path) -> Result<Self, ConfigError> {
        let bytes = store.read(name)?;
        let text = String::from_utf8_lossy(&bytes);
        let token = text.trim_start_matches('\u{feff}').trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let message = "must hold one token of printable ASCII, with no spaces";
            return Err(ConfigError::new(message).in_file(&store.path_of(name)));
        }
        Ok(Self(token.to_owned()))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Takes the same time wherever the two differ.
    pub fn matches(&self, offered: &str) -> bool {
        self.0.as_bytes().ct_eq(offered.as_bytes()).into()
    }
}
