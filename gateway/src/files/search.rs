//! Which of a request's paths exists, and which form of that file is sent.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use evenkeel_policy::{FileSearch, FileVersion, FoundFile};

use super::body::FileBody;

/// A way to look up paths under one root.
pub trait Lookup {
    /// A file or a directory that has been found, and has not been opened.
    type Entry;
    type Error;

    /// `None` if `path` is missing, is not of this kind, or leads out of the root.
    fn entry(&mut self, path: &Path, kind: Kind) -> Result<Option<Self::Entry>, Self::Error>;

    fn open(&mut self, file: Self::Entry) -> Result<(FileVersion, FileBody), Self::Error>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    RegularFile,
    Directory,
}

/// Finds the first path that exists. A precompressed form counts only beside its plain file.
pub fn first<L: Lookup>(
    lookup: &mut L,
    search: &FileSearch<'_>,
) -> Result<Option<FoundFile<FileBody>>, L::Error> {
    for (index, path) in search.paths.iter().enumerate() {
        let is_directory = path.as_os_str().as_bytes().ends_with(b"/");
        let kind = if is_directory { Kind::Directory } else { Kind::RegularFile };
        let Some(plain) = lookup.entry(path, kind)? else { continue };
        if is_directory {
            return Ok(Some(FoundFile { index, coding: None, content: None }));
        }
        for &coding in search.codings {
            let mut name = path.clone();
            name.as_mut_os_string().push(coding.file_ending());
            if let Some(form) = lookup.entry(&name, Kind::RegularFile)? {
                let content = Some(lookup.open(form)?);
                return Ok(Some(FoundFile { index, coding: Some(coding), content }));
            }
        }
        return Ok(Some(FoundFile { index, coding: None, content: Some(lookup.open(plain)?) }));
    }
    Ok(None)
}
