//! `--expand-env`: `${NAME}` and `${NAME:-default}` in values.
//!
//! It works on the parsed tree, so a variable's text can never add keys or items.

use std::env::VarError;

use crate::diagnostics::error::{ConfigError, shorten};
use crate::yaml::document::{Field, MAX_DOCUMENT_BYTES, Node, Value};

/// Gives a variable's value, as `std::env::var` does.
pub type Environment = fn(&str) -> Result<String, VarError>;

/// `added` counts the bytes that variables have brought so far.
pub(crate) fn expand(
    node: &Node,
    lookup: Environment,
    added: &mut usize,
) -> Result<Node, ConfigError> {
    let value = match &node.value {
        Value::Text(text) if text.contains("${") => {
            let expanded = expand_text(text, lookup, added);
            Value::Text(expanded.map_err(|why| ConfigError::new(why).on_line(node.line))?.into())
        }
        Value::List(items) => {
            let item = |(index, item)| expand(item, lookup, added).map_err(|e| e.at_index(index));
            Value::List(items.iter().enumerate().map(item).collect::<Result<_, _>>()?)
        }
        Value::Map(fields) => {
            let field = |field: &Field| {
                let node = expand(&field.node, lookup, added).map_err(|e| e.under(&field.key))?;
                Ok(Field { node, ..field.clone() })
            };
            Value::Map(fields.iter().map(field).collect::<Result<_, ConfigError>>()?)
        }
        other => other.clone(),
    };
    Ok(Node { line: node.line, value })
}

/// As in a shell, an empty variable gives way to the default too. `$${` is a plain `${`.
fn expand_text(mut rest: &str, lookup: Environment, added: &mut usize) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let malformed = "expected ${NAME} or ${NAME:-default}; write `$${` for a plain `${`";
        let inside;
        (inside, rest) = after.split_once('}').ok_or(malformed)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(n, d)| (n, Some(d)));
        let is_name =
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        if !is_name || inside.contains("${") {
            return Err(malformed.into());
        }
        let name_shown = shorten(name);
        let value = match (lookup(name), default) {
            (Ok(value), Some(default)) if value.is_empty() => default.to_owned(),
            (Ok(value), _) => value,
            (Err(VarError::NotPresent), Some(default)) => default.to_owned(),
            (Err(VarError::NotPresent), None) => {
                return Err(format!(
                    "the variable {name_shown} is not set; set it, or write ${{{name_shown}:-default}}"
                ));
            }
            (Err(VarError::NotUnicode(_)), _) => {
                return Err(format!("the variable {name_shown} is not UTF-8"));
            }
        };
        *added += value.len();
        if *added > MAX_DOCUMENT_BYTES {
            return Err(format!(
                "variables exceed the limit of {} MiB in all",
                MAX_DOCUMENT_BYTES >> 20
            ));
        }
        expanded.extend([before, &value]);
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_expanded_once() {
        let lookup: Environment = |name| match name {
            "A" => Ok("${B}".into()),
            "EMPTY" => Ok(String::new()),
            _ => Err(VarError::NotPresent),
        };
        for (text, expected) in [
            ("x${A}y${EMPTY}$A$", Some("x${B}y$A$")),
            ("${B:-a:1}${EMPTY:-b}${A:-c}${B:-}", Some("a:1b${B}")),
            ("$${B}", Some("${B}")),
            ("${B}", None),
            ("${A", None),
            ("${A-b}", None),
            ("${B:-${A}}", None),
        ] {
            assert_eq!(expand_text(text, lookup, &mut 0).ok().as_deref(), expected, "{text}");
        }
    }
}
