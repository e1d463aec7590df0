//! Where the text comes from: the disk, or the sections of an `nginx -T` dump.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use evenkeel_config::{MAX_DOCUMENT_BYTES, read_document};
use glob::{MatchOptions, Pattern};

/// Where packages and source builds keep nginx.conf.
const USUAL_DIRECTORIES: [&str; 6] = [
    "/etc/nginx",
    "/etc/tengine",
    "/usr/local/etc/nginx",
    "/usr/local/nginx/conf",
    "/usr/local/tengine/conf",
    "/usr/local/openresty/nginx/conf",
];
const SITE_DIRECTORIES: [&str; 4] = ["conf.d", "http.d", "sites-available", "sites-enabled"];

pub struct Files {
    pub main: PathBuf,
    /// What relative paths start from, in whichever file they are written.
    pub directory: PathBuf,
    /// Every file of a dump, or else just the main one, which may have been a pipe.
    texts: BTreeMap<PathBuf, String>,
    is_dump: bool,
}

/// What an `include` names.
pub struct Found {
    pub paths: Vec<PathBuf>,
    /// An absolute path may have been written for another machine. This says which was read.
    pub warning: Option<&'static str>,
}

impl Files {
    pub fn open(file: &Path, directory: Option<&Path>) -> Result<Self> {
        let text = read_text(file)?;
        let sections = split_dump(&text);
        let is_dump = !sections.is_empty();
        let main = sections.first().map_or(file, |(path, _)| path).to_owned();
        let texts = if is_dump { sections } else { vec![(main.clone(), text)] };
        let absolute = std::path::absolute(&main)?;
        let own = absolute.parent().unwrap_or(&absolute);
        let is_site = !is_dump && SITE_DIRECTORIES.iter().any(|name| own.ends_with(name));
        let usual = own.parent().filter(|_| is_site).unwrap_or(own);
        let directory = std::path::absolute(directory.unwrap_or(usual))?;
        Ok(Self { main, directory, texts: texts.into_iter().collect(), is_dump })
    }

    pub fn read(&self, path: &Path) -> Result<String> {
        match self.texts.get(path) {
            Some(text) => Ok(text.clone()),
            None => read_text(path),
        }
    }

    /// In nginx's order. A wildcard may match nothing, so long as its directory is there.
    pub fn find(&self, written: &str) -> Result<Found> {
        let is_pattern = written.contains(['*', '?', '[']);
        let copy = self.copy_of(Path::new(written));
        let warning = match &copy {
            Some(_) => Some("is read from the copy beside the imported file"),
            None => self
                .under_usual_directory(Path::new(written))
                .map(|_| "is read from this machine, though the imported file is from elsewhere"),
        };
        let relative = copy.unwrap_or(Path::new(written));
        let path = self.directory.join(relative);
        let mut paths = if is_pattern {
            self.matches(relative)?
        } else {
            ensure!(!self.is_dump || self.texts.contains_key(&path), "it is not in the dump");
            vec![path.clone()]
        };
        if !self.is_dump {
            let is_literal = |part: &&Path| !part.to_string_lossy().contains(['*', '?', '[']);
            let fixed = path.ancestors().find(is_literal).unwrap_or(&path);
            fixed.symlink_metadata().with_context(|| fixed.display().to_string())?;
            paths = paths.into_iter().map(|path| self.follow_into_copy(path)).collect();
        }
        Ok(Found { paths, warning })
    }

    fn matches(&self, relative: &Path) -> Result<Vec<PathBuf>> {
        let directory = PathBuf::from(Pattern::escape(&self.directory.to_string_lossy()));
        let pattern = directory.join(relative).to_string_lossy().replace("**", "*");
        let options = MatchOptions {
            case_sensitive: true,
            require_literal_separator: true,
            require_literal_leading_dot: true,
        };
        let matcher = Pattern::new(&pattern)?;
        let mut paths: Vec<_> = match self.is_dump {
            true => self.texts.keys().cloned().collect(),
            false => glob::glob(&pattern)?.collect::<Result<_, _>>()?,
        };
        paths.retain(|path| matcher.matches_with(&path.to_string_lossy(), options));
        paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        Ok(paths)
    }

    /// The rest of `path`, if it is under a usual directory and the imported file is not.
    fn under_usual_directory<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let mut others =
            USUAL_DIRECTORIES.iter().filter(|usual| !self.directory.starts_with(usual));
        others.find_map(|usual| path.strip_prefix(usual).ok()).filter(|_| !self.is_dump)
    }

    /// The same, if the imported file's directory holds a copy of where that leads.
    fn copy_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let rest = self.under_usual_directory(path)?;
        self.directory.join(rest.components().next()?).exists().then_some(rest)
    }

    /// The links in a copied sites-enabled still point into /etc/nginx.
    fn follow_into_copy(&self, path: PathBuf) -> PathBuf {
        let target = path.read_link().unwrap_or_default();
        self.copy_of(&target).map_or(path, |rest| self.directory.join(rest))
    }
}

/// Comments may be in any encoding. The parser refuses what is not UTF-8 outside them.
fn read_text(path: &Path) -> Result<String> {
    let bytes = read_document(path)?;
    let (name, limit) = (path.display(), MAX_DOCUMENT_BYTES >> 20);
    ensure!(bytes.len() <= MAX_DOCUMENT_BYTES, "{name}: is larger than the limit of {limit} MiB");
    let line_end = if bytes.contains(&b'\n') { "\r\n" } else { "\r" };
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace(line_end, "\n"))
}

/// Empty unless `text` starts as a dump does, with or without the lines from nginx's stderr.
fn split_dump(text: &str) -> Vec<(PathBuf, String)> {
    let mut sections: Vec<(PathBuf, String)> = Vec::new();
    for line in text.lines().filter(|line| !line.starts_with("nginx: ")) {
        let heading = line.trim().strip_prefix("# configuration file ");
        match (heading.and_then(|rest| rest.strip_suffix(':')), sections.last_mut()) {
            (Some(path), _) => sections.push((path.into(), String::new())),
            (None, Some((_, section))) => section.extend([line, "\n"]),
            (None, None) if line.trim().is_empty() || line.starts_with('#') => {}
            (None, None) if line.contains(" [warn] ") => {}
            (None, None) => break,
        }
    }
    sections
}
