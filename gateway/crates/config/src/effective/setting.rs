//! A valid file as a tree that is the same however the file is laid out, with its secrets marked.

use std::path::Path;
use std::rc::Rc;

use serde::{Serialize, Serializer};

use super::shape::{FILE, Shape};
use crate::yaml::document::{Node, Value};
use crate::yaml::include::Document;

/// The settings that differ from machine to machine, and that no reload can change.
const LOCAL: [(&str, &str); 3] =
    [("admin", "address"), ("metrics", "address"), ("server", "state_file")];

pub enum Setting {
    /// A value that can hold no secret: nothing, a boolean, a quantity or a choice.
    Typed(serde_json::Value),
    Text {
        value: Rc<str>,
        /// What may be shown of the value.
        shown: Rc<str>,
    },
    /// One of the [`LOCAL`] settings, as it may be shown. The hash leaves its value out.
    Local(Rc<str>),
    List(Vec<Setting>),
    /// The fields, in the order of their keys.
    Map(Vec<(Rc<str>, Setting)>),
}

impl Setting {
    /// Reads a file that has passed validation. `folder` leads from the main file to it.
    pub(crate) fn of_file(document: &Document, folder: &Path) -> Self {
        let without_includes =
            |node: &Node| node.without(|key| key.eq_ignore_ascii_case("include"));
        let [root, unexpanded] = [&document.root, &document.unexpanded].map(without_includes);
        let mut file = Self::of(&root, &unexpanded, &FILE, folder);
        for (section, key) in LOCAL {
            if let Some(setting) = file.field(section).and_then(|section| section.field(key))
                && let Self::Text { shown, .. } = setting
            {
                *setting = Self::Local(shown.clone());
            }
        }
        file
    }

    /// Reads one item of `listeners`, `routes` or `pools` that has passed validation.
    pub(crate) fn of_item(section: &str, item: &Node) -> Self {
        let (_, shape) = FILE.child(&section.into());
        let shape = if section == "pools" { shape.entry() } else { shape };
        Self::of(item, item, shape, Path::new(""))
    }

    fn field(&mut self, key: &str) -> Option<&mut Self> {
        let Self::Map(fields) = self else { return None };
        fields.iter_mut().find(|(own, _)| **own == *key).map(|(_, value)| value)
    }

    /// Whether the hash covers any text that is not shown.
    pub(super) fn has_secrets(&self) -> bool {
        match self {
            Self::Typed(_) | Self::Local(_) => false,
            Self::Text { value, shown } => value != shown,
            Self::List(items) => items.iter().any(Self::has_secrets),
            Self::Map(fields) => fields.iter().any(|(_, value)| value.has_secrets()),
        }
    }

    /// `unexpanded` is `node` before its variables were expanded, so the two differ only in their texts.
    fn of(node: &Node, unexpanded: &Node, shape: &Shape, folder: &Path) -> Self {
        match (&node.value, &unexpanded.value) {
            (Value::Text(value), Value::Text(written)) => match shape.typed(value) {
                Some(typed) => Self::Typed(typed),
                None => {
                    let relocate = |text: &Rc<str>| {
                        shape.exposure.relocate(text, folder).map_or_else(|| text.clone(), Rc::from)
                    };
                    // A variable may hold a secret wherever it stands, so only its name is shown.
                    let written = relocate(written);
                    let shown = shape.exposure.censor(&written).map_or(written, Rc::from);
                    Self::Text { value: relocate(value), shown }
                }
            },
            (Value::List(items), Value::List(written)) => {
                let item = |(item, written)| Self::of(item, written, shape, folder);
                Self::List(items.iter().zip(written.iter()).map(item).collect())
            }
            (Value::Map(fields), Value::Map(written)) => {
                let fields = fields.iter().zip(written.iter()).map(|(field, written)| {
                    let (key, shape) = shape.child(&field.key);
                    (key, Self::of(&field.node, &written.node, shape, folder))
                });
                let mut fields: Vec<_> = fields.collect();
                fields.sort_by(|(a, _), (b, _)| a.cmp(b));
                Self::Map(fields)
            }
            _ => Self::Typed(serde_json::Value::Null),
        }
    }

    /// Adds the routes and pools of an included file.
    pub(crate) fn merge(&mut self, included: Self) {
        match (self, included) {
            (Self::List(items), Self::List(more)) => items.extend(more),
            (Self::Map(fields), Self::Map(more)) => {
                for (key, value) in more {
                    match fields.binary_search_by(|(own, _)| own.cmp(&key)) {
                        Ok(index) => fields[index].1.merge(value),
                        Err(index) => fields.insert(index, (key, value)),
                    }
                }
            }
            // One of the two keys has no value.
            (own @ Self::Typed(_), more) => *own = more,
            _ => {}
        }
    }

    pub(super) fn with_secrets(&self) -> impl Serialize {
        View { setting: self, reveals_secrets: true }
    }

    pub(super) fn without_secrets(&self) -> impl Serialize {
        View { setting: self, reveals_secrets: false }
    }
}

struct View<'a> {
    setting: &'a Setting,
    reveals_secrets: bool,
}

impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let view = |setting| View { setting, reveals_secrets: self.reveals_secrets };
        match self.setting {
            Setting::Typed(value) => value.serialize(serializer),
            Setting::Text { value, .. } if self.reveals_secrets => serializer.serialize_str(value),
            Setting::Local(_) if self.reveals_secrets => serializer.serialize_unit(),
            Setting::Text { shown, .. } | Setting::Local(shown) => serializer.serialize_str(shown),
            Setting::List(items) => serializer.collect_seq(items.iter().map(view)),
            Setting::Map(fields) => {
                serializer.collect_map(fields.iter().map(|(key, value)| (&**key, view(value))))
            }
        }
    }
}
