use std::fmt;
use std::path::{Path, PathBuf};

/// What is wrong with a file and where: `FILE:LINE: KEY.PATH: message`.
#[derive(Debug)]
pub struct ConfigError {
    file: Option<PathBuf>,
    pub(super) line: Option<usize>,
    /// Outermost first.
    pub(super) path: Vec<Step>,
    message: String,
}

#[derive(Debug)]
pub(super) enum Step {
    Key(String),
    Index(usize),
}

impl ConfigError {
    pub(super) fn new(message: impl fmt::Display) -> Self {
        Self { file: None, line: None, path: Vec::new(), message: message.to_string() }
    }

    /// Keeps a line that is already known: the innermost is the most exact.
    pub(super) fn on_line(mut self, line: usize) -> Self {
        self.line = self.line.or(Some(line).filter(|&line| line > 0));
        self
    }

    pub(super) fn under(mut self, key: &str) -> Self {
        self.path.insert(0, Step::Key(key.to_owned()));
        self
    }

    pub(super) fn at_index(mut self, index: usize) -> Self {
        self.path.insert(0, Step::Index(index));
        self
    }

    pub(super) fn in_file(mut self, file: &Path) -> Self {
        self.file = Some(file.to_owned());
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
                Step::Key(key) if position == 0 => write!(f, "{}", shorten(key))?,
                Step::Key(key) => write!(f, ".{}", shorten(key))?,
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
        Self::new(format!("the key `{field}` is missing"))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::new(format!("the key `{field}` is given twice"))
    }
}

/// A user's text, made fit for one line of a message.
pub(super) fn shorten(text: &str) -> String {
    let mut shown: String = text.chars().take(80).flat_map(char::escape_debug).collect();
    if text.chars().nth(80).is_some() {
        shown.push_str("...");
    }
    shown
}

/// Says that `given` is no known `what`, and names the nearest choice or else the choices.
pub(super) fn unknown<'a>(
    what: &str,
    given: &str,
    choices: impl IntoIterator<Item = &'a str>,
) -> ConfigError {
    let given = shorten(given);
    let choices: Vec<&str> = choices.into_iter().collect();
    let likeness = |choice: &str| strsim::jaro_winkler(&given.to_lowercase(), choice);
    let nearest = choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let fix = match nearest {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("expected one of: {}", choices[..choices.len().min(20)].join(", ")),
        None => "none is defined".to_owned(),
    };
    ConfigError::new(format!("unknown {what} `{given}`; {fix}"))
}
