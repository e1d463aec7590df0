//! A route's path in the form that is compared with a request's loose path.

use evenkeel_config::{Pattern, RouteConfig};
use percent_encoding::percent_decode_str;

use crate::routing::loose_path::LoosePath;

/// A route's path in the form that is compared with a [`LoosePath`].
pub struct LoosePrefix {
    pub text: String,
    /// `text`, [`folded`].
    pub folded: String,
    /// The number of its segments.
    pub depth: usize,
    /// What all the route's paths start with, [`folded`]. Unlike `text`, it takes a regex into account.
    pub start: String,
    /// What the route's `files` may add to a path.
    pub file_endings: Vec<String>,
    /// The route's regex in any letter case, if the route has a guard.
    pub regex: Option<Pattern>,
}

impl LoosePrefix {
    pub fn of(config: &RouteConfig) -> Self {
        let text = loosely(config.prefix());
        let depth = text.trim_end_matches('/').matches('/').count();
        let regex = config.regex.as_ref().filter(|_| config.has_guard());
        let start = folded(&loosely(config.path_start()));
        let file_endings = config.files.as_ref().map(|files| files.endings()).unwrap_or_default();
        let regex = regex.and_then(Pattern::in_any_case);
        Self { folded: folded(&text), text, depth, start, file_endings, regex }
    }

    /// Whether a reading that keeps `fixed` and any segments of `rest` could have this start. Both are
    /// [`folded`].
    pub fn could_start(&self, fixed: &str, rest: &str) -> bool {
        let last_segment = &self.start[self.start.rfind('/').unwrap_or(0)..];
        fixed.starts_with(&self.start)
            || (self.start.starts_with(fixed) && rest.contains(last_segment))
    }
}

fn loosely(prefix: &str) -> String {
    // The last segment of `starts_with` goes on, so it is no dot segment.
    let prefix = if prefix.is_empty() { "/" } else { prefix };
    let mut text = LoosePath::of(format!("{prefix}x").as_bytes()).text;
    text.pop();
    text
}

/// A canonical path as the table's keys are spelled: decoded, in lower case and without a final slash.
pub fn folded(path: &str) -> String {
    percent_decode_str(path.trim_end_matches('/')).decode_utf8_lossy().to_lowercase()
}
