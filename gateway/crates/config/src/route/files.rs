//! A route's `files`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::error::ConfigError;
use crate::route::header_edits::ResponseHeaders;
use crate::values::shapes::Many;
use crate::values::template::PathTemplate;

/// Each name to try costs system calls.
const MAX_NAMES: usize = 16;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Files {
    /// The directory to serve. Nothing outside it is served, not even through a link.
    #[schemars(example = &"/srv/www")]
    pub root: PathBuf,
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
    /// For the files that are found, in place of the route's. `fallback` keeps the route's.
    pub response_headers: Option<Many<ResponseHeaders>>,
}

fn index_html() -> Many<String> {
    Many(vec!["index.html".into()])
}

impl Files {
    pub(crate) fn finish(&mut self, directory: &std::path::Path) -> Result<(), ConfigError> {
        if self.root.as_os_str().is_empty() {
            return Err(ConfigError::new("is empty; name a directory").under("root"));
        }
        self.root = directory.join(&self.root);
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
