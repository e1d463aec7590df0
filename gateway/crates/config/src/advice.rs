//! What to suggest for a key, a choice or a value that is wrong.

use std::sync::LazyLock;

use serde_json::Value;

use crate::error::{ConfigError, name_before_value, shorten};
use crate::schema::config_schema;
use crate::synonyms;

pub(crate) const IMPORT_NGINX: &str =
    "this looks like nginx's syntax, which `evenkeel import-nginx FILE` converts";

const NO_VARIABLES: &str =
    "variables are not expanded without --expand-env; between brackets or braces, they need quotes";

/// How many levels, up and down together, a key is likely to have strayed.
const MAX_STRAY: usize = 2;

/// A kind of mapping in the file.
struct Block {
    /// As in `["pools.NAME", "backends[]"]`.
    path: Vec<String>,
    keys: Vec<String>,
}

static BLOCKS: LazyLock<Vec<Block>> = LazyLock::new(|| {
    let mut blocks = Vec::new();
    find_blocks(config_schema().as_value(), &[], &mut blocks);
    blocks
});

/// Says that `given` is no known `what`, and names the likeliest choice or else the choices.
pub(crate) fn unknown(what: &str, given: &str, choices: &[&str]) -> ConfigError {
    let fix = synonyms::for_choice(given, choices).map(str::to_owned);
    let fix = fix.or_else(|| nearest(given, choices).map(did_you_mean));
    refuse(what, given, &fix.unwrap_or_else(|| list(choices)))
}

/// Like [`unknown`], but also knows other proxies' words, and the keys of nearby blocks.
pub(crate) fn unknown_key(given: &str, known: &[&str]) -> ConfigError {
    if let Some(fix) = for_joined_key(given) {
        return ConfigError::new(fix);
    }
    let key = given.to_ascii_lowercase().replace('-', "_");
    let near = nearest(&key, known);
    let fix = synonyms::for_key(&key, known).unwrap_or_else(|| match (near, home(&key, known)) {
        (Some(near), Some(home)) if strsim::osa_distance(near, &key) <= 1 => {
            format!("did you mean `{near}`? `{key}` belongs {home}")
        }
        (_, Some(home)) => format!("it belongs {home}"),
        (Some(near), None) => did_you_mean(near),
        (None, None) => list(known),
    });
    refuse("key", given, &fix)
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

fn refuse(what: &str, given: &str, fix: &str) -> ConfigError {
    ConfigError::new(format!("unknown {what} `{}`; {fix}", shorten(given)))
}

fn did_you_mean(choice: &str) -> String {
    format!("did you mean `{choice}`?")
}

fn list(choices: &[&str]) -> String {
    match choices {
        [] => "none is defined".to_owned(),
        _ => format!("expected one of: {}", choices[..choices.len().min(20)].join(", ")),
    }
}

fn nearest<'a>(given: &str, choices: &[&'a str]) -> Option<&'a str> {
    let given = shorten(given).to_lowercase();
    let likeness = |choice: &str| strsim::jaro_winkler(&given, &choice.to_lowercase());
    let nearest = choices.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.copied().filter(|nearest| likeness(nearest) > 0.8)
}

/// The nearest blocks that do have `key`, seen from the block whose keys are `known`.
fn home(key: &str, known: &[&str]) -> Option<String> {
    let has = |block: &Block, key: &str| block.keys.iter().any(|own| own == key);
    let candidates = BLOCKS.iter().filter(|block| known.iter().all(|key| has(block, key)));
    let here = &candidates.min_by_key(|block| block.keys.len())?.path;
    let distance = |block: &Block| {
        let shared = here.iter().zip(&block.path).take_while(|(a, b)| a == b).count();
        here.len() + block.path.len() - 2 * shared
    };
    let homes = || {
        let is_near = move |block| (1..=MAX_STRAY).contains(&distance(block));
        BLOCKS.iter().filter(move |&block| has(block, key) && is_near(block))
    };
    let least = homes().map(distance).min()?;
    let mut places: Vec<String> = (homes().filter(|&block| distance(block) == least))
        .map(|block| match &*block.path {
            [] => "at the top level, with no indentation".to_owned(),
            path => format!("in `{}`", path.join(".")),
        })
        .collect();
    places.dedup();
    Some(places.join(" or "))
}

fn find_blocks(schema: &Value, path: &[String], blocks: &mut Vec<Block>) {
    if let Some(properties) = schema["properties"].as_object() {
        blocks.push(Block { path: path.to_vec(), keys: properties.keys().cloned().collect() });
        for (key, property) in properties {
            let (step, inner) = match (&property["items"], &property["additionalProperties"]) {
                (item @ Value::Object(_), _) => (format!("{key}[]"), item),
                (_, entry @ Value::Object(_)) => (format!("{key}.NAME"), entry),
                _ => (key.clone(), property),
            };
            find_blocks(inner, &[path, &[step]].concat(), blocks);
        }
    }
    let alternatives = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array());
    alternatives.flatten().for_each(|alternative| find_blocks(alternative, path, blocks));
}
