//! The files that routes name. Each is read once, however many routes name it.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::diagnostics::error::ConfigError;
use crate::route::htpasswd::Users;
use crate::values::key_set::KeySet;
use crate::yaml::document::read_document;

const MAX_PAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Loader {
    pages: HashMap<PathBuf, Bytes>,
    users: HashMap<PathBuf, Arc<Users>>,
    checked_key_sets: HashSet<PathBuf>,
}

impl Loader {
    pub fn page(&mut self, path: &Path) -> Result<Bytes, ConfigError> {
        once(&mut self.pages, path, || match read_document(path)? {
            bytes if bytes.len() <= MAX_PAGE_BYTES => Ok(bytes.into()),
            _ => {
                Err(ConfigError::new("is larger than the limit of 1 MiB for a page").in_file(path))
            }
        })
    }

    pub fn users(&mut self, path: &Path) -> Result<Arc<Users>, ConfigError> {
        once(&mut self.users, path, || Users::read(path).map(Arc::new))
    }

    /// Fails unless the file has a usable key. The gateway reads it again itself, to follow its changes.
    pub fn check_key_set(&mut self, path: &Path) -> Result<(), ConfigError> {
        if !self.checked_key_sets.insert(path.into()) {
            return Ok(());
        }
        let document = read_document(path).map_err(ConfigError::new)?;
        match KeySet::parse(&document).map_or_else(Some, |set| set.fault()) {
            Some(fault) => Err(ConfigError::new(ConfigError::new(fault).in_file(path))),
            None => Ok(()),
        }
    }
}

fn once<T: Clone>(
    known: &mut HashMap<PathBuf, T>,
    path: &Path,
    read: impl FnOnce() -> Result<T, ConfigError>,
) -> Result<T, ConfigError> {
    if !known.contains_key(path) {
        known.insert(path.into(), read().map_err(|error| ConfigError::new(error).under("file"))?);
    }
    Ok(known[path].clone())
}
