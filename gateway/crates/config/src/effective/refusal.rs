//! Why a file is refused, for those who may not read the file.
//!
//! A value in a refused file may be a secret at any key, since it may be in the wrong place. So of the user's
//! text, only the names of pools, listeners and unknown keys are repeated, and words that are the schema's or nearly so.

use std::collections::BTreeSet;

use super::shape::FILE;
use crate::diagnostics::error::{ConfigError, Step};

/// A message that starts with one of these words has the user's text only between backticks. Any other
/// may start with that text itself, as the name of a file does.
const OPENINGS: &str = "a cannot contradicts ends exceeds expected has holds is must needs not repeats \
                        takes the this unknown variables would";
/// What is kept of the other messages.
const PHRASES: [&str; 6] = [
    "cannot be read",
    "is listed twice",
    "is already taken",
    "is already matched",
    "is empty",
    "is too short",
];
/// The words that stand for values in the fixes that messages suggest, and the one value that the schema
/// lists as no choice.
const PLACEHOLDERS: [&str; 11] =
    ["DIRECTORY", "FILE", "IP", "KEY", "NAME", "NUMBER", "PORT", "TIME", "URL", "VALUE", "https"];

const MAX_KEY_CHARS: usize = 30;

impl ConfigError {
    /// Returns the error with its file, line and key, but with no value from the file.
    pub fn without_secrets(&self) -> String {
        let mut words = BTreeSet::from(PLACEHOLDERS);
        FILE.collect_words(&mut words);
        let (path, message) = (censor_path(&self.path), censor_message(&self.message, &words));
        Self { file: self.file.clone(), line: self.line, path, message }.to_string()
    }
}

/// Keeps the schema's keys and the names of pools. Any other key may be a piece of a value that YAML has cut
/// at a comma.
fn censor_path(path: &[Step]) -> Vec<Step> {
    let (mut shape, mut is_in_pools) = (&*FILE, false);
    let censor = |step: &Step| match step {
        Step::Index(index) => Step::Index(*index),
        Step::Key(key) => {
            let (shown, inner) = match shape.known_key(key) {
                Some(known) => known,
                None => (if is_in_pools { key.as_str() } else { "*" }, shape.entry()),
            };
            (shape, is_in_pools) = (inner, !is_in_pools && shown == "pools");
            Step::Key(shown.to_owned())
        }
    };
    let mut shown: Vec<_> = path.iter().map(censor).collect();
    shown.pop_if(|last| matches!(last, Step::Key(key) if key == "*"));
    shown
}

fn censor_message(message: &str, words: &BTreeSet<&str>) -> String {
    if message.starts_with("unknown pool `") || message.starts_with("unknown listener `") {
        return message.to_owned();
    }
    let opening = message.split(' ').next().unwrap_or_default();
    let is_usual = opening.starts_with('`') || OPENINGS.split(' ').any(|word| word == opening);
    if !is_usual || message.matches('`').count() % 2 == 1 {
        let phrase = PHRASES.into_iter().find(|phrase| message.contains(phrase));
        return phrase.unwrap_or("is not valid").to_owned();
    }
    let is_public = |quoted: &str| {
        let mut parts = quoted.split(|c: char| c.is_ascii_punctuation() && c != '_' || c == ' ');
        parts.all(|part| part.is_empty() || words.contains(part))
            || message.starts_with("unknown key") && looks_like_key(quoted)
            || opening == "unknown" && words.iter().any(|word| is_misspelling(quoted, word))
    };
    let pieces = message.split('`').enumerate();
    let pieces =
        pieces.map(|(index, piece)| if index % 2 == 0 || is_public(piece) { piece } else { "..." });
    let censored = pieces.collect::<Vec<_>>().join("`");
    // A fix that has lost its example is of no use.
    let clauses = censored.split("; ").enumerate();
    let clauses = clauses.filter(|(index, clause)| *index == 0 || !clause.contains("`...`"));
    clauses.map(|(_, clause)| clause).collect::<Vec<_>>().join("; ")
}

/// Tells a mistaken key from a piece of a token or a password that YAML has taken for one.
fn looks_like_key(given: &str) -> bool {
    given.len() <= MAX_KEY_CHARS && given.chars().all(|c| c.is_ascii_lowercase() || c == '_')
}

fn is_misspelling(given: &str, word: &str) -> bool {
    let distance = strsim::osa_distance(&given.to_ascii_lowercase(), word);
    distance <= 2 && given.len() > 3 * distance
}
