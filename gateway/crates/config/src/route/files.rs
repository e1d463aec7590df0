//! A route's `files`.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::error::ConfigError;
use crate::route::header_edits::ResponseHeaders;
use crate::values::file_store::FileStore;
use crate::values::shapes::Many;
use crate::values::template::{Part, PathTemplate, Variable};

/// Each name to try costs system calls.
const MAX_NAMES: usize = 16;
const PRECOMPRESSED_ENDINGS: [&str; 3] = [".zst", ".br", ".gz"];

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Files {
    /// The directory to serve. Nothing outside it is served, not even through a link, without `follow_links`.
    #[schemars(example = &"/srv/www")]
    pub root: PathBuf,
    /// `root` with its links followed at load. It is only for comparing: `root` may be pointed elsewhere later.
    #[serde(skip)]
    pub(crate) real_root: PathBuf,
    /// The directory that the path `/` would stand for, if the route's prefix is replaced: `www` where
    /// `/private` is served from `www/private`. Otherwise it is `real_root`.
    #[serde(skip)]
    pub(crate) site_root: PathBuf,
    /// The file that stands for a directory, or several to try. Default: index.html; `[]` for none.
    #[serde(default = "index_html")]
    pub index: Many<String>,
    /// Where to look under `root`, in order. Default: the request's path, after any rewrite.
    #[serde(default)]
    pub paths: Many<PathTemplate>,
    /// The file under `root` to serve in place of a missing one.
    pub fallback: Option<PathTemplate>,
    /// Serve names that start with a dot, such as `.env`. `.well-known` is always served.
    #[serde(default)]
    pub dotfiles: bool,
    /// Follow links that lead out of `root`. Whoever can write under `root` can then publish any file.
    #[serde(default)]
    pub follow_links: bool,
    /// Serve NAME.zst, NAME.br or NAME.gz in place of NAME, to a client that takes that coding.
    #[serde(default)]
    pub precompressed: bool,
    /// For the files that are found, in place of the route's. `fallback` keeps the route's.
    pub response_headers: Option<Many<ResponseHeaders>>,
}

fn index_html() -> Many<String> {
    Many(vec!["index.html".into()])
}

/// Follows links as far as the path exists.
fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let real = path.ancestors().find_map(|start| {
        Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?).components().collect())
    });
    real.unwrap_or(path)
}

impl Files {
    /// Whether both serve one directory, or give the same files the same paths.
    pub fn shares_root_with(&self, other: &Self) -> bool {
        self.real_root == other.real_root || self.site_root == other.site_root
    }

    /// What may be added to a request's path to name its file, such as `/index.html` or `.html`.
    pub fn endings(&self) -> Vec<String> {
        let added = self.paths.iter().filter_map(|path| match &path.0.0[..] {
            [Part::Variable { variable: Variable::Path, .. }, Part::Literal(ending)] => {
                Some(&**ending)
            }
            _ => None,
        });
        let indexes = self.index.iter().map(|name| format!("/{name}"));
        let mut endings: Vec<_> = indexes.chain(added.map(str::to_owned)).collect();
        if self.precompressed {
            let plain = endings.iter().map(String::as_str).chain([""]);
            let forms =
                plain.flat_map(|plain| PRECOMPRESSED_ENDINGS.map(|end| format!("{plain}{end}")));
            endings.extend(forms.collect::<Vec<_>>());
        }
        endings
    }

    /// The plain file's path, if `path` has the name of a precompressed form.
    pub fn original_of(path: &str) -> Option<&str> {
        PRECOMPRESSED_ENDINGS.iter().find_map(|ending| path.strip_suffix(ending))
    }

    /// Sets `site_root`, for a route that looks for its `prefix` at `replacement` under the root.
    pub(crate) fn place(&mut self, prefix: &str, replacement: &str) {
        let directory = self.real_root.join(replacement.trim_matches('/'));
        let prefix = Path::new(prefix.trim_matches('/'));
        let site = directory.ancestors().nth(prefix.iter().count());
        self.site_root =
            site.filter(|_| directory.ends_with(prefix)).unwrap_or(&self.real_root).into();
    }

    pub(crate) fn finish(&mut self, store: FileStore<'_>) -> Result<(), ConfigError> {
        if self.root.as_os_str().is_empty() {
            return Err(ConfigError::new("is empty; name a directory").under("root"));
        }
        self.root = store.on_disk(&self.root).map_err(|error| error.under("root"))?;
        self.real_root = real_path(&self.root);
        if self.index.len().max(self.paths.len()) > MAX_NAMES {
            return Err(ConfigError::new(format!(
                "exceeds the limit of {MAX_NAMES} names in `index` or `paths`"
            )));
        }
        if self.index.iter().any(|name| name.is_empty() || name.contains(['/', ' '])) {
            return Err(ConfigError::new(
                "expected a file's name, as in index.html, or a list of them",
            )
            .under("index"));
        }
        Ok(())
    }
}
