//! The error for an unknown key. It looks in the schema for the block in which the key belongs.

use std::sync::LazyLock;

use serde_json::Value;

use crate::diagnostics::advice::{did_you_mean, for_joined_key, list, nearest, refuse};
use crate::diagnostics::error::ConfigError;
use crate::diagnostics::synonyms;
use crate::schema::config_schema;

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

/// Says that `given` is none of the `known` keys, and suggests a fix: another spelling, this gateway's
/// word for another proxy's, or the nearby block that has the key.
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
