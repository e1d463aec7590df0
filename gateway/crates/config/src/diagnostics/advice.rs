//! What to suggest for a key, a choice or a value that is wrong.

use crate::diagnostics::error::{ConfigError, name_before_value, shorten};
use crate::diagnostics::synonyms;

pub(crate) const IMPORT_NGINX: &str =
    "this looks like nginx's syntax, which `evenkeel import-nginx FILE` converts";

const NO_VARIABLES: &str =
    "variables are not expanded without --expand-env; between brackets or braces, they need quotes";

/// Says that `given` is no known `what`, and names the likeliest choice or else the choices.
pub(crate) fn unknown(what: &str, given: &str, choices: &[&str]) -> ConfigError {
    let fix = synonyms::for_choice(given, choices).map(str::to_owned);
    let fix = fix.or_else(|| nearest(given, choices).map(did_you_mean));
    refuse(what, given, &fix.unwrap_or_else(|| list(choices)))
}

/// The fix for a key that has its value in it, as `weight=5` has.
pub(crate) fn for_joined_key(given: &str) -> Option<String> {
    name_before_value(given).map(|key| format!("write `{key}: VALUE`, with a colon and a space"))
}

/// A habit from another language that explains why `text` was refused, whatever was expected.
pub(crate) fn habit_in(text: &str) -> Option<&'static str> {
    if text.contains(char::is_whitespace) {
        None
    } else if text.ends_with(';') {
        Some("ends with `;`, which YAML takes as a part of the value; leave it out")
    } else if text.ends_with(',') {
        Some("ends with `,`, which YAML takes as a part of the value; leave it out")
    } else if text.contains("${") {
        Some(NO_VARIABLES)
    } else if text.starts_with(['“', '‘']) {
        Some("has typographic quotes; write straight ones")
    } else {
        None
    }
}

/// The likely cause of a syntax error on `line` of `text`.
pub(crate) fn for_syntax(text: &str, line: &str, complaint: &str) -> &'static str {
    if is_nginx(text) {
        IMPORT_NGINX
    } else if line.contains("]:") {
        "an IPv6 address needs quotes, as in \"[::1]:80\""
    } else if line.contains("*.") || line.trim_end().ends_with('*') {
        "a wildcard needs quotes, as in \"*.example.com\""
    } else if line.starts_with("```") {
        "remove the Markdown fence"
    } else if line.contains('\t') || complaint.contains("a tab") {
        "indent with spaces, not tabs"
    } else if line.contains("${") {
        NO_VARIABLES
    } else if line.trim_end().ends_with(": -") {
        "a dash needs quotes, as in \"-\""
    } else if complaint.contains("anchor") {
        "define `&NAME` above its first `*NAME`, or put the value in quotes"
    } else if complaint.contains("quoted") {
        "close the quote; between double quotes, write a backslash twice"
    } else if complaint.contains("flow") {
        "look for a missing comma, `]` or `}` on this line or above it"
    } else if text.contains('\u{a0}') {
        "the file has no-break spaces (U+00A0), as pasted text may; replace them with plain ones"
    } else {
        "check the indentation, and that each key here and just above ends with `: `"
    }
}

/// Whether `text` has both the blocks and the statements of an nginx configuration.
pub(crate) fn is_nginx(text: &str) -> bool {
    let words = || text.split_whitespace().filter(|word| !word.starts_with('#'));
    let opens_block = |word| ["http", "server", "upstream", "location"].contains(&word);
    words().any(opens_block) && words().any(|word| word.ends_with(';')) && text.contains('{')
}

pub(crate) fn refuse(what: &str, given: &str, fix: &str) -> ConfigError {
    ConfigError::new(format!("unknown {what} `{}`; {fix}", shorten(given)))
}

pub(crate) fn did_you_mean(choice: &str) -> String {
    format!("did you mean `{choice}`?")
}

pub(crate) fn list(choices: &[&str]) -> String {
    match choices {
        [] => "none is defined".to_owned(),
        _ => format!("expected one of: {}", choices[..choices.len().min(20)].join(", ")),
    }
}

pub(crate) fn nearest<'a>(given: &str, choices: &[&'a str]) -> Option<&'a str> {
    let given = shorten(given).to_lowercase();
    let likeness = |choice: &str| strsim::jaro_winkler(&given, &choice.to_lowercase());
    let nearest = choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.copied().filter(|nearest| likeness(nearest) > 0.8)
}
