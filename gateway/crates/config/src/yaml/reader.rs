//! Reads a [`Node`] into serde types the way people write files.
//!
//! - Keys and choices match in any letter case; an unknown one is an error with the likely fix.
//! - Numbers and booleans may be quoted.
//! - A key with no value is an empty list, an empty mapping or an absent option.
//! - An enum with data is a mapping whose `type` names the variant.
//! - [`TextOrMap`](crate::values::shapes::TextOrMap) and [`OneOrList`](crate::values::shapes::OneOrList) go by the shape of the value.

use serde::de::{self, DeserializeSeed, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

use crate::diagnostics::error::{ConfigError, shorten};
use crate::diagnostics::{advice, synonyms};
use crate::yaml::document::{Field, Node, Value};
use crate::yaml::unknown_key::unknown_key;

type Result<T> = std::result::Result<T, ConfigError>;

const TAG: &str = "type";
/// The structs that may be written as the value of their first key alone.
const HAVE_SHORTHAND: [&str; 4] = ["BackendItem", "Condition", "OverrideItem", "Redirect"];

impl Node {
    fn mismatch(&self, expected: &str) -> ConfigError {
        let found = match &self.value {
            Value::Null => "nothing; give it a value, or leave it out".to_owned(),
            Value::Text(text) => format!("`{}`", shorten(text)),
            Value::List(_) => "a list; write one value, with no `-` or brackets".to_owned(),
            Value::Map(_) => {
                "a mapping; write one value, in quotes if it holds `: ` or braces".into()
            }
        };
        ConfigError::new(format!("expected {expected}, found {found}"))
    }

    /// For what stands where a mapping should. Text is not quoted: it may be a header with a secret.
    fn not_a_mapping(&self, known: Option<&[&str]>) -> ConfigError {
        let shape = match known {
            Some([only]) => format!("write `{{{only}: ...}}`"),
            Some(known) => format!("write `{{KEY: VALUE}}` with keys from: {}", known.join(", ")),
            None => "write `NAME: ...` for each".to_owned(),
        };
        let means_off = self.boolean().is_ok_and(|is_on| !is_on)
            || self.text("text").is_ok_and(|text| text.eq_ignore_ascii_case("never"));
        ConfigError::new(match &self.value {
            _ if means_off => {
                let fix = known.and_then(synonyms::for_turning_off);
                format!(
                    "expected a mapping; {}",
                    fix.unwrap_or("leave the key out to do without it")
                )
            }
            Value::List(_) => {
                format!("expected a mapping, found a list; {shape}, with no `-`")
            }
            _ => format!("expected a mapping, found a single value; {shape}"),
        })
    }

    /// Replaces the `error` that this value caused, if a habit from another language is behind it.
    pub fn explain(&self, error: ConfigError) -> ConfigError {
        self.text("text").ok().and_then(advice::habit_in).map_or(error, ConfigError::new)
    }

    fn boolean(&self) -> Result<bool> {
        match &*self.text("true or false")?.to_ascii_lowercase() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    fn text(&self, expected: &str) -> Result<&str> {
        match &self.value {
            Value::Text(text) => Ok(text.trim()),
            _ => Err(self.mismatch(expected)),
        }
    }

    fn number(&self, expected: &str, fits: impl Fn(f64) -> bool) -> Result<f64> {
        let text = self.text(expected)?;
        let bare = text.trim_end_matches(|c: char| !c.is_ascii_digit());
        if text.parse::<f64>().is_err() && bare.parse().is_ok_and(&fits) {
            return Err(
                self.mismatch(&format!("{expected} with no unit, as in `{}`", shorten(bare)))
            );
        }
        let number = text.parse().ok();
        number.filter(|&n: &f64| n.is_finite() && fits(n)).ok_or_else(|| self.mismatch(expected))
    }

    fn whole_number(&self, max: u32) -> Result<u32> {
        let fits = |n: f64| n.fract() == 0.0 && (0.0..=f64::from(max)).contains(&n);
        let expected =
            if max == u32::MAX { "a whole number" } else { "a whole number from 0 to 65535" };
        Ok(self.number(expected, fits)? as u32)
    }

    fn fields(&self, known: Option<&[&str]>) -> Result<&[Field]> {
        match &self.value {
            Value::Map(fields) => Ok(fields),
            Value::Null => Ok(&[]),
            _ => Err(self.not_a_mapping(known)),
        }
    }

    /// A copy without the fields whose key is `unwanted`.
    pub fn without(&self, unwanted: impl Fn(&str) -> bool) -> Node {
        let Value::Map(fields) = &self.value else { return self.clone() };
        let kept = fields.iter().filter(|field| !unwanted(&field.key)).cloned().collect();
        Node { line: self.line, value: Value::Map(kept) }
    }
}

fn choose(given: &str, choices: &[&'static str]) -> Option<&'static str> {
    choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(given))
}

impl<'de> de::Deserializer<'de> for &Node {
    type Error = ConfigError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(self.text("a single value")?)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.boolean()?)
    }

    fn deserialize_u16<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u32(self.whole_number(u16::MAX.into())?)
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u32(self.whole_number(u32::MAX)?)
    }

    fn deserialize_i32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let fits = |n: f64| n.fract() == 0.0 && n.abs() <= f64::from(i32::MAX);
        visitor.visit_i32(self.number("a whole number", fits)? as i32)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_f64(self.number("a number", |_| true)?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.value {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value> {
        match &self.value {
            Value::Text(text) if name == "Verbatim" => {
                visitor.visit_newtype_struct((**text).into_deserializer())
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let items = match &self.value {
            Value::List(items) => &**items,
            Value::Null => &[],
            Value::Text(_) => {
                let fix = "put it in `[ ]`, or start each item with `- `, a dash and a space";
                return Err(ConfigError::new(format!(
                    "expected a list, found a single value; {fix}"
                )));
            }
            Value::Map(_) => {
                let fix = "start each item with `- `, a dash and a space";
                return Err(ConfigError::new(format!("expected a list, found a mapping; {fix}")));
            }
        };
        visitor.visit_seq(Items(items.iter().enumerate()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(Fields { rest: self.fields(None)?, known: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if HAVE_SHORTHAND.contains(&name) && matches!(self.value, Value::Text(_)) {
            let first = Field { key: known[0].into(), line: self.line, node: self.clone() };
            return visitor.visit_map(Fields { rest: &[first], known: Some(known) });
        }
        visitor.visit_map(Fields { rest: self.fields(Some(known))?, known: Some(known) })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let by_shape = match (name, &self.value) {
            ("TextOrMap", Value::Map(_)) | ("OneOrList", Value::List(_) | Value::Null) => Some(1),
            ("TextOrMap" | "OneOrList", _) => Some(0),
            _ => None,
        };
        if let Some(index) = by_shape {
            return visitor.visit_enum(Variant { name: variants[index], rest: Some(self.clone()) });
        }
        let name_in = |node: &Node| {
            let given = node.text("a name")?;
            choose(given, variants).ok_or_else(|| advice::unknown("value", given, variants))
        };
        if !matches!(self.value, Value::Map(_)) {
            return visitor.visit_enum(Variant { name: name_in(self)?, rest: None });
        }
        let tag = self.field(TAG).ok_or_else(|| {
            let variants = variants.join(", ");
            ConfigError::new(format!("expected one of: {variants}; a mapping names it in `{TAG}`"))
        })?;
        let name = name_in(&tag.node).map_err(|error| error.under(TAG).on_line(tag.line))?;
        visitor.visit_enum(Variant { name, rest: Some(self.without(|key| *key == *tag.key)) })
    }

    forward_to_deserialize_any! {
        i8 i16 i64 u8 u64 f32 char str string bytes byte_buf unit unit_struct tuple
        tuple_struct identifier
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Node>>);

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = ConfigError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(item)
            .map(Some)
            .map_err(|error| item.explain(error).at_index(index).on_line(item.line))
    }
}

struct Fields<'a> {
    rest: &'a [Field],
    /// A struct's keys; `None` where the user chooses them.
    known: Option<&'static [&'static str]>,
}

impl<'de> de::MapAccess<'de> for Fields<'_> {
    type Error = ConfigError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        let Some(field) = self.rest.first() else { return Ok(None) };
        let key = match self.known {
            Some(known) => choose(&field.key, known).ok_or_else(|| unknown_key(&field.key, known)),
            None => Ok(&*field.key),
        };
        key.and_then(|key| seed.deserialize(key.into_deserializer()))
            .map(Some)
            .map_err(|error| error.under(&field.key).on_line(field.line))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let field = self.rest.split_off_first().ok_or_else(|| ConfigError::new("no such key"))?;
        seed.deserialize(&field.node)
            .map_err(|error| field.node.explain(error).under(&field.key).on_line(field.line))
    }
}

struct Variant {
    name: &'static str,
    /// The mapping without its tag; `None` for a bare name.
    rest: Option<Node>,
}

impl<'de> de::EnumAccess<'de> for Variant {
    type Error = ConfigError;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        let name: de::value::StrDeserializer<'_, ConfigError> = self.name.into_deserializer();
        Ok((seed.deserialize(name)?, self))
    }
}

impl Variant {
    fn data(&self) -> Result<&Node> {
        let name = self.name;
        let missing = || ConfigError::new(format!("expected a mapping with `{TAG}: {name}`"));
        self.rest.as_ref().ok_or_else(missing)
    }
}

impl<'de> de::VariantAccess<'de> for Variant {
    type Error = ConfigError;

    fn unit_variant(self) -> Result<()> {
        self.rest.map_or(Ok(()), |mapping| Err(mapping.mismatch("a name")))
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.data()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_seq(self.data()?, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        de::Deserializer::deserialize_struct(self.data()?, self.name, known, visitor)
    }
}
