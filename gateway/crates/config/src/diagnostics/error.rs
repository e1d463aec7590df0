use std::fmt;
use std::path::{Path, PathBuf};

/// What is wrong with a file and where: `FILE:LINE: KEY.PATH: message`.
#[derive(Debug)]
pub struct ConfigError {
    pub(crate) file: Option<PathBuf>,
    pub(crate) line: Option<usize>,
    /// Outermost first.
    pub(crate) path: Vec<Step>,
    pub(crate) message: String,
}

#[derive(Debug)]
pub(crate) enum Step {
    Key(String),
    Index(usize),
}

impl ConfigError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { file: None, line: None, path: Vec::new(), message: message.to_string() }
    }

    /// Keeps a line that is already known: the innermost is the most exact.
    pub(crate) fn on_line(mut self, line: usize) -> Self {
        self.line = self.line.or(Some(line).filter(|&line| line > 0));
        self
    }

    pub(crate) fn under(mut self, key: &str) -> Self {
        self.path.insert(0, Step::Key(key.to_owned()));
        self
    }

    pub(crate) fn at_index(mut self, index: usize) -> Self {
        self.path.insert(0, Step::Index(index));
        self
    }

    /// Keeps a file that is already known, which is an included one.
    pub(crate) fn in_file(mut self, file: &Path) -> Self {
        self.file.get_or_insert_with(|| file.to_owned());
        self
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        for (position, step) in self.path.iter().enumerate() {
            match step {
                Step::Key(key) if position == 0 => write!(f, "{}", shorten_key(key))?,
                Step::Key(key) => write!(f, ".{}", shorten_key(key))?,
                Step::Index(index) => write!(f, "[{index}]")?,
            }
        }
        let separator = if self.path.is_empty() { "" } else { ": " };
        write!(f, "{separator}{}", self.message)
    }
}

impl std::error::Error for ConfigError {}

impl serde::de::Error for ConfigError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message)
    }

    fn missing_field(field: &'static str) -> Self {
        missing_key(field)
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::new(format!("the key `{field}` is given twice; keep one"))
    }
}

fn missing_key(key: &str) -> ConfigError {
    let value = match key {
        "listeners" => "[{address: 127.0.0.1:8080}]",
        "certificates" => "[{cert: FILE, key: FILE}]",
        "address" => "IP:PORT",
        "cert" | "key" | "path" | "file" => "FILE",
        "root" => "DIRECTORY",
        "name" | "pool" | "service" => "NAME",
        "origins" => "[https://app.example.com]",
        "per_second" | "max" => "NUMBER",
        "url" => "URL",
        _ => "VALUE",
    };
    ConfigError::new(format!("the key `{key}` is missing; add `{key}: {value}`"))
}

/// A user's text, made fit for one line of a message. Of a URL only the scheme shows, and of
/// `USER:PASSWORD@HOST` only the host. Backticks become quotes, so that the text cannot leave those around it.
pub(crate) fn shorten(text: &str) -> String {
    let kept = text.split_inclusive("://").next().unwrap_or(text);
    if let Some((_, host)) = kept.rsplit_once('@').filter(|(user, _)| user.contains(':')) {
        return format!("...@{}", shorten(host));
    }
    let shown: String = kept.chars().take(80).flat_map(char::escape_debug).collect();
    let mut shown = shown.replace('`', "'");
    if kept.len() < text.len() || kept.chars().nth(80).is_some() {
        shown.push_str("...");
    }
    shown
}

/// The name in `NAME:VALUE` or `NAME=VALUE`, all of which YAML takes for a key.
pub(crate) fn name_before_value(key: &str) -> Option<&str> {
    let is_word = |name: &&str| {
        (1..=40).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphabetic() || "_-".contains(c))
    };
    key.split_once([':', '=']).map(|(name, _)| name).filter(is_word)
}

/// Like [`shorten`], but without a value that has run into the key, which may be a secret.
fn shorten_key(key: &str) -> String {
    name_before_value(key)
        .map_or_else(|| shorten(key), |name| format!("{}...", &key[..=name.len()]))
}
