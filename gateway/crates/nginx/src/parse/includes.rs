//! All the files as one tree. Each `include` stays, followed by what it brought.

use std::path::{Path, PathBuf};

use anyhow::Result;
use evenkeel_config::MAX_DOCUMENT_BYTES;

use crate::parse::directive::{Directive, Loss, printable};
use crate::parse::files::Files;
use crate::parse::syntax::{self, MAX_WORDS};

/// An `include` counts once, and once more for each file that it brings.
const MAX_INCLUDES: usize = 100_000;

/// As packages and certbot install them, these hold no access rule.
const STOCK_FILES: [&str; 8] = [
    "fastcgi.conf",
    "fastcgi_params",
    "mime.types",
    "options-ssl-nginx.conf",
    "proxy_params",
    "scgi_params",
    "snakeoil.conf",
    "uwsgi_params",
];

pub fn expand(files: &Files) -> Result<Vec<Directive>> {
    let mut expansion =
        Expansion { files, open: Vec::new(), bytes: 0, includes: 0, words_left: MAX_WORDS };
    expansion.file(&files.main, &files.read(&files.main)?, 0)
}

struct Expansion<'a> {
    files: &'a Files,
    open: Vec<PathBuf>,
    bytes: usize,
    includes: usize,
    words_left: usize,
}

impl Expansion<'_> {
    fn file(&mut self, path: &Path, text: &str, depth: usize) -> Result<Vec<Directive>> {
        let name = printable(&path.to_string_lossy());
        let directives = syntax::parse(text, &name, depth, &mut self.words_left)?;
        self.open.push(identity(path));
        let expanded = self.block(directives, depth);
        self.open.pop();
        expanded
    }

    fn block(&mut self, directives: Vec<Directive>, depth: usize) -> Result<Vec<Directive>> {
        let mut expanded = Vec::new();
        for mut directive in directives {
            if let Some(block) = directive.block.take() {
                directive.block = Some(self.block(block, depth + 1)?);
            }
            let included = match &*directive.name {
                "include" => self.include(directive.read(), depth + 1)?,
                _ => Vec::new(),
            };
            expanded.push(directive);
            expanded.extend(included);
        }
        Ok(expanded)
    }

    fn include(&mut self, include: &Directive, depth: usize) -> Result<Vec<Directive>> {
        let mut included = Vec::new();
        self.count(include, 0)?;
        let found = match self.files.find(include.only()?) {
            Ok(found) => found,
            Err(error) => {
                report_missing(include, &error);
                return Ok(included);
            }
        };
        if let Some(warning) = found.warning.filter(|_| !found.paths.is_empty()) {
            include.remark(Loss::Changed, warning);
        }
        for path in found.paths {
            if self.open.contains(&identity(&path)) {
                let name = printable(&path.to_string_lossy());
                return Err(include.invalid(format!("makes a cycle: {name} includes itself")));
            }
            match self.files.read(&path) {
                Ok(text) => {
                    self.count(include, text.len())?;
                    included.extend(self.file(&path, &text, depth)?);
                }
                Err(error) => report_missing(include, &error),
            }
        }
        Ok(included)
    }

    fn count(&mut self, include: &Directive, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        self.includes += 1;
        if self.bytes > MAX_DOCUMENT_BYTES || self.includes > MAX_INCLUDES {
            let size = MAX_DOCUMENT_BYTES >> 20;
            let why = format!("exceeds the limit of {size} MiB or {MAX_INCLUDES} includes in all");
            return Err(include.invalid(why));
        }
        Ok(())
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn report_missing(include: &Directive, error: &anyhow::Error) {
    let path = Path::new(include.first());
    let is_modules =
        |directory: &Path| directory.ends_with("modules-enabled") || directory.ends_with("modules");
    let cause = printable(&format!("{error:#}"));
    if STOCK_FILES.iter().any(|name| path.ends_with(name)) || path.parent().is_some_and(is_modules)
    {
        include.remark(Loss::Dropped, format!("cannot be read ({cause})"));
    } else {
        include
            .remark(Loss::Access, format!("cannot be read, and may hold access rules ({cause})"));
    }
}
