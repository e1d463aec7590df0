//! Values that may be written in more than one shape. The reader knows these types by name.

use schemars::JsonSchema;
use schemars::transform::Transform;
use serde::Deserialize;

/// Text with the white space at its ends.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(description = "", extend("type" = ["string", "number", "boolean"]))]
pub struct Verbatim(pub String);

#[derive(Deserialize, JsonSchema)]
#[schemars(untagged)]
pub(crate) enum TextOrMap<T, M> {
    Text(T),
    Map(M),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(untagged)]
pub(crate) enum OneOrList<T, Item = T> {
    One(T),
    List(Vec<Item>),
}

/// A list, whose only item may stand without it.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "OneOrList<T>")]
#[schemars(description = "")]
pub struct Many<T>(pub Vec<T>);

impl<T> Default for Many<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> From<OneOrList<T>> for Many<T> {
    fn from(written: OneOrList<T>) -> Self {
        match written {
            OneOrList::One(only) => Self(vec![only]),
            OneOrList::List(items) => Self(items),
        }
    }
}

impl<T> std::ops::Deref for Many<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// For the schema of a struct that may be written as the value of its first key alone.
pub(crate) struct Shorthand(pub &'static str);

impl Transform for Shorthand {
    fn transform(&mut self, schema: &mut schemars::Schema) {
        let long = schema.as_value();
        let alternatives = serde_json::json!([long["properties"][self.0], long]);
        let description = schema.remove("description");
        *schema = schemars::json_schema!({"description": description, "anyOf": alternatives});
    }
}
