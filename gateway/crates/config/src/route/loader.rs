//! The files that routes name. Each is read once, however many routes name it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::diagnostics::error::ConfigError;
use crate::route::htpasswd::Users;
use crate::yaml::document::read_document;

const MAX_PAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Loader {
    pages: HashMap<PathBuf, Bytes>,
    users: HashMap<PathBuf, Arc<Users>>,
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
