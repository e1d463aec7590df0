//! The JSON Schemas, derived from the types that the files are read into.
//!
//! The doc comment of a key's field is what an editor shows for it, so it is written for users.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::Config;
use crate::pool::backends::BackendFile;

/// The schema of the configuration file.
pub fn config_schema() -> Schema {
    schema_of::<Config>()
}

/// The schema of a discovery file, and of an HTTP source's answer.
pub fn backends_schema() -> Schema {
    schema_of::<BackendFile>()
}

/// Draft 7 is the latest that every editor knows. It ignores a description or default that stands
/// beside a `$ref`, so there are no references.
fn schema_of<T: JsonSchema>() -> Schema {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(tidy))
        .with_transform(RecursiveTransform(refuse_unknown_keys))
        .with_transform(RecursiveTransform(take_choices_in_any_case))
        .into_generator()
        .into_root_schema_for::<T>()
}

/// Drops what only Rust means something by: formats such as `uint32`, `None`, and line wraps.
fn tidy(schema: &mut Schema) {
    schema.remove("format");
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    if schema.get("description").is_some_and(|description| description == "") {
        schema.remove("description");
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

fn refuse_unknown_keys(schema: &mut Schema) {
    if schema.get("properties").is_some() && schema.get("additionalProperties").is_none() {
        schema.insert("additionalProperties".into(), false.into());
    }
}

/// Editors offer the `enum`, and the pattern lets `VNSWRR` and `SRV` pass.
fn take_choices_in_any_case(schema: &mut Schema) {
    let Some(Value::Array(choices)) = schema.get("oneOf") else { return };
    let names: Option<Vec<&str>> = choices.iter().map(|choice| choice["const"].as_str()).collect();
    let Some(names) = names else { return };
    let either_case = |c: char| match c {
        'a'..='z' => format!("[{}{c}]", c.to_ascii_uppercase()),
        _ => c.to_string(),
    };
    let pattern: String = names.join("|").chars().map(either_case).collect();
    let descriptions: Vec<&Value> = choices.iter().map(|choice| &choice["description"]).collect();
    let alternatives = json!([
        {"enum": names, "enumDescriptions": descriptions},
        {
            "pattern": format!("^({pattern})$"),
            "patternErrorMessage": format!("Expected one of: {}.", names.join(", ")),
        },
    ]);
    schema.remove("oneOf");
    schema.insert("type".into(), "string".into());
    schema.insert("anyOf".into(), alternatives);
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::yaml::document::{self, Syntax};

    /// Makes a whole file with the given value at one place.
    type Place<'a> = &'a dyn Fn(Value) -> Value;

    fn read(file: &Value) -> Result<String, String> {
        let root = document::parse_if_any(&file.to_string(), Syntax::Json).unwrap().unwrap();
        Config::deserialize(&root).map(|config| format!("{config:?}")).map_err(|e| e.to_string())
    }

    fn listed(value: &Value) -> impl Iterator<Item = &Value> {
        value.as_array().into_iter().flatten()
    }

    /// The least that the schema allows.
    fn sample(schema: &Value) -> Value {
        let with_sample = |key: &Value| {
            let key = key.as_str().unwrap();
            (key.to_owned(), sample(&schema["properties"][key]))
        };
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("object") => listed(&schema["required"]).map(with_sample).collect(),
            Some("array") => json!([]),
            _ => [&schema["const"], &schema["examples"][0], &schema["minimum"]]
                .into_iter()
                .find(|value| !value.is_null())
                .unwrap_or_else(|| panic!("a required key needs an example: {schema}"))
                .clone(),
        }
    }

    /// Returns how many keys it has been through.
    fn compare(schema: &Value, place: Place<'_>) -> usize {
        let bounds = [(&schema["minimum"], -1.0), (&schema["maximum"], 1.0)];
        for (bound, outwards) in bounds {
            let Some(number) = bound.as_f64() else { continue };
            read(&place(bound.clone())).unwrap();
            assert!(read(&place(json!(number + outwards))).is_err(), "{schema}");
        }
        for value in listed(&schema["examples"]).chain(listed(&schema["enum"])) {
            read(&place(value.clone())).unwrap();
        }
        let alternatives = listed(&schema["anyOf"]).chain(listed(&schema["oneOf"]));
        let mut keys = alternatives.map(|alternative| compare(alternative, place)).sum();
        if let Some(item) = schema.get("items") {
            keys += compare(item, &|value| place(json!([value])));
        }
        let by_pattern =
            schema["patternProperties"].as_object().into_iter().flat_map(|all| all.values());
        for entry in
            by_pattern.chain(schema.get("additionalProperties")).filter(|entry| entry.is_object())
        {
            keys += compare(entry, &|value| place(json!({"502": value})));
        }
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            let with = |value| {
                let mut block = sample(schema);
                block[key] = value;
                place(block)
            };
            let is_tag = property.get("const").is_some();
            assert!(is_tag || property["description"].is_string(), "{key} has no doc comment");
            let without = read(&place(sample(schema))).unwrap();
            if let Some(default) = property.get("default") {
                assert_eq!(read(&with(default.clone())).unwrap(), without, "{key}");
            }
            keys += 1 + compare(property, &with);
        }
        keys
    }

    #[test]
    fn every_default_bound_choice_and_example_is_the_readers() {
        assert!(compare(config_schema().as_value(), &|file| file) > 100);
    }
}
