//! Where the files that settings name come from. No check of a listener, a route or a pool reaches the disk in
//! any other way.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::diagnostics::error::ConfigError;
use crate::yaml::document::read_document;

/// Files that settings name and that exist only in memory: certificates, keys, CAs, a sticky secret.
pub type HeldFiles = BTreeMap<String, Vec<u8>>;

/// The place in which the name of a file is looked up.
#[derive(Clone, Copy)]
pub(crate) enum FileStore<'a> {
    /// The disk, with relative paths starting in this directory.
    Disk(&'a Path),
    /// These files and no others, for settings whose author may not read the gateway's disk.
    Held(&'a HeldFiles),
}

impl FileStore<'_> {
    /// The disk, for paths that need no directory put before them.
    pub fn working_directory() -> Self {
        Self::Disk(Path::new(""))
    }

    /// What messages call the file.
    pub fn path_of(self, name: &Path) -> PathBuf {
        match self {
            Self::Disk(directory) => directory.join(name),
            Self::Held(_) => name.into(),
        }
    }

    pub fn read(self, name: &Path) -> Result<Vec<u8>, ConfigError> {
        match self {
            Self::Disk(directory) => read_document(&directory.join(name)),
            Self::Held(files) => {
                let content = name.to_str().and_then(|name| files.get(name)).cloned();
                let missing = "cannot be read: no such file is given with these settings";
                content.ok_or_else(|| ConfigError::new(missing).in_file(name))
            }
        }
    }

    /// The path of something that the gateway opens while it serves, which a held file cannot stand for.
    pub fn on_disk(self, name: &Path) -> Result<PathBuf, ConfigError> {
        match self {
            Self::Disk(directory) => Ok(directory.join(name)),
            Self::Held(_) => Err(ConfigError::new(
                "cannot name a path on the gateway's disk, as only a configuration file may",
            )),
        }
    }
}
