//! Which of a request's paths exists, and which form of that file is sent.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use evenkeel_policy::{FileSearch, FileVersion, FoundFile};

use super::body::FileBody;

/// A way to look up paths under one root.
pub trait Lookup {
    /// A file or a directory that has been found, and has not been opened.
    type Entry;
    type Error;

    /// `None` if `path` is missing, is not of this kind, or leads out of the root where it may not.
    fn entry(&mut self, path: &Path, kind: Kind) -> Result<Option<Self::Entry>, Self::Error>;

    fn open(&mut self, file: Self::Entry) -> Result<(FileVersion, FileBody), Self::Error>;

    /// Whether this error of [`Self::open`] says that the gateway may not read the file.
    fn is_denial(error: &Self::Error) -> bool;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    RegularFile,
    Directory,
}

/// Whether only a link could lead this path out of the root.
pub fn descends(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Finds the first path that exists. A precompressed form counts only beside its plain file, and if it can be read.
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
            let Some(form) = lookup.entry(&name, Kind::RegularFile)? else { continue };
            match lookup.open(form) {
                Err(error) if L::is_denial(&error) => {}
                opened => {
                    return Ok(Some(FoundFile {
                        index,
                        coding: Some(coding),
                        content: Some(opened?),
                    }));
                }
            }
        }
        return Ok(Some(FoundFile { index, coding: None, content: Some(lookup.open(plain)?) }));
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::path::PathBuf;

    use evenkeel_policy::{Coding, FileDate};

    use super::*;

    /// Every file exists, but one cannot be read. Real permissions would not bind a test that runs as root.
    struct Unreadable(&'static str);

    impl Lookup for Unreadable {
        type Entry = PathBuf;
        type Error = ();

        fn entry(&mut self, path: &Path, _: Kind) -> Result<Option<PathBuf>, ()> {
            Ok(Some(path.into()))
        }

        fn open(&mut self, path: PathBuf) -> Result<(FileVersion, FileBody), ()> {
            let version = FileVersion { digest: 0, size: 0, modified: 0, date: FileDate::Genuine };
            let body = FileBody::on_disk(File::open("/dev/null").unwrap());
            if path == Path::new(self.0) { Err(()) } else { Ok((version, body)) }
        }

        fn is_denial((): &()) -> bool {
            true
        }
    }

    #[test]
    fn a_form_that_cannot_be_read_gives_way_to_the_plain_file() {
        let search = FileSearch {
            root: Path::new(""),
            follows_links: false,
            paths: &["a".into()],
            codings: &[Coding::Gzip],
            asked_at: tokio::time::Instant::now(),
        };
        let coding = |name| first(&mut Unreadable(name), &search).unwrap().unwrap().coding;
        assert!(coding("b").is_some() && coding("a.gz").is_none());
    }
}
