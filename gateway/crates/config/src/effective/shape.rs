//! The keys of the file and the kinds of their values, taken from the JSON Schema.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::LazyLock;

use serde_json::Value;

use super::exposure::Exposure;
use crate::schema::config_schema;
use crate::values::forms::TIME_PATTERN;

/// The shape of the whole file.
pub static FILE: LazyLock<Shape> = LazyLock::new(|| {
    let mut shape = Shape::default();
    shape.add(config_schema().as_value(), "");
    // The keys that hold anchors are no settings.
    shape.entries = None;
    shape
});

/// The shape of a value that the schema does not describe. All of its text is hidden.
static UNKNOWN: LazyLock<Shape> = LazyLock::new(Shape::default);

/// All that may stand at one place in the file. A list has the shape of its items.
#[derive(Default)]
pub struct Shape {
    keys: Vec<(String, Shape)>,
    /// The shape of each value, in a mapping whose keys the user chooses.
    entries: Option<Box<Shape>>,
    choices: Vec<String>,
    takes_boolean: bool,
    /// A number, a time, a size or a range of statuses may stand here.
    takes_quantity: bool,
    /// Text of the user's own may stand here, so even a number could be a secret.
    takes_text: bool,
    pub exposure: Exposure,
}

impl Shape {
    /// Adds what `schema` allows. `path` leads here, and is written as in [`Exposure::of`].
    fn add(&mut self, schema: &Value, path: &str) {
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            if self.keys.iter().all(|(own, _)| own != key) {
                // `{template: TEXT}` is another way to write a key's text.
                let exposure =
                    if key == "template" { self.exposure } else { Exposure::of(path, key) };
                self.keys.push((key.clone(), Self { exposure, ..Self::default() }));
            }
            if let Some((_, shape)) = self.keys.iter_mut().find(|(own, _)| own == key) {
                shape.add(property, &format!("{path}.{key}"));
            }
        }
        let by_pattern =
            schema["patternProperties"].as_object().into_iter().flat_map(|all| all.values());
        for entry in
            by_pattern.chain([&schema["additionalProperties"]]).filter(|own| own.is_object())
        {
            let entries = self.entries.get_or_insert_default();
            entries.exposure = Exposure::of(path, "*");
            entries.add(entry, &format!("{path}.*"));
        }
        let alternatives: Vec<_> =
            listed(&schema["anyOf"]).chain(listed(&schema["oneOf"])).collect();
        if alternatives.is_empty() {
            self.add_scalars(schema);
        }
        for inner in alternatives.into_iter().chain(schema.get("items")) {
            self.add(inner, path);
        }
    }

    fn add_scalars(&mut self, schema: &Value) {
        let has_type =
            |name| schema["type"] == name || listed(&schema["type"]).any(|own| own == name);
        let choices: Vec<_> = listed(&schema["enum"]).chain(schema.get("const")).collect();
        let is_quantity = schema["minimum"].is_number() || schema["pattern"] == TIME_PATTERN;
        self.takes_boolean |= has_type("boolean");
        self.takes_quantity |= is_quantity || has_type("integer") || has_type("number");
        self.takes_text |= has_type("string") && !is_quantity && choices.is_empty();
        self.choices.extend(choices.into_iter().filter_map(Value::as_str).map(str::to_owned));
    }

    /// Finds one of the schema's keys in any letter case, and returns its own spelling with its shape.
    pub fn known_key(&self, key: &str) -> Option<(&str, &Self)> {
        let found = self.keys.iter().find(|(own, _)| own.eq_ignore_ascii_case(key));
        found.map(|(own, shape)| (&**own, shape))
    }

    /// Returns `key` as the schema spells it, or as it is if the user chose it, with the shape of its value.
    pub fn child(&self, key: &Rc<str>) -> (Rc<str>, &Self) {
        match self.known_key(key) {
            Some((own, shape)) if *own != **key => (own.into(), shape),
            Some((_, shape)) => (key.clone(), shape),
            None => (key.clone(), self.entry()),
        }
    }

    /// The shape of the value under a key that the user has chosen.
    pub fn entry(&self) -> &Self {
        self.entries.as_deref().unwrap_or(&UNKNOWN)
    }

    /// Reads `text`, which has passed validation, as a value that can hold no secret. Returns `None` if it
    /// may be text of the user's own.
    pub fn typed(&self, text: &str) -> Option<Value> {
        if self.takes_text {
            return None;
        }
        let text = text.trim();
        let is_among = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        if let Some(choice) = self.choices.iter().find(|own| own.eq_ignore_ascii_case(text)) {
            Some(choice.as_str().into())
        } else if self.takes_boolean && is_among(["true", "yes", "on"]) {
            Some(true.into())
        } else if self.takes_boolean && is_among(["false", "no", "off"]) {
            Some(false.into())
        } else {
            self.takes_quantity.then(|| match text.parse::<f64>() {
                Ok(number) if number.fract() == 0.0 => (number as i64).into(),
                Ok(number) => number.into(),
                Err(_) => text.into(),
            })
        }
    }

    /// Adds every key and choice at or below this place to `words`.
    pub fn collect_words<'a>(&'a self, words: &mut BTreeSet<&'a str>) {
        words.extend(self.choices.iter().map(String::as_str));
        for (key, shape) in &self.keys {
            words.insert(key);
            shape.collect_words(words);
        }
        if let Some(entries) = &self.entries {
            entries.collect_words(words);
        }
    }
}

fn listed(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
