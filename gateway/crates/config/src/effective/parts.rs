//! The settings as parts that are each digested once, so that a configuration which shares parts with another
//! pays only for its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

use super::setting::Setting;
use crate::diagnostics::error::ConfigError;
use crate::values::digest::{Digest, sha256};

/// One listener, route or pool as it is written, or the whole value of another top-level key.
pub struct Part {
    /// The top-level key, or the pool's name.
    pub(super) key: Box<str>,
    shown: Box<RawValue>,
    /// The digest of the key and the settings, with their secrets. It must never be shown.
    pub(super) digest: Digest,
    pub(super) has_secrets: bool,
}

/// All the settings of a configuration, each list in the configuration's order. It serializes without secrets.
#[derive(Clone, Default)]
pub struct Parts {
    pub listeners: Vec<Arc<Part>>,
    /// A route that lists several hosts is one part.
    pub routes: Vec<Arc<Part>>,
    pub pools: Vec<Arc<Part>>,
    pub others: BTreeMap<String, Arc<Part>>,
}

impl Part {
    pub(crate) fn new(key: &str, setting: &Setting) -> Result<Arc<Self>, ConfigError> {
        let whole = serde_json::to_vec(&(key, setting.with_secrets())).map_err(ConfigError::new)?;
        Ok(Arc::new(Self {
            key: key.into(),
            shown: to_raw_value(&setting.without_secrets()).map_err(ConfigError::new)?,
            digest: sha256(&whole),
            has_secrets: setting.has_secrets(),
        }))
    }
}

impl Parts {
    /// `settings` are the merged files.
    pub(crate) fn of(settings: &Setting) -> Result<Self, ConfigError> {
        let mut parts = Self::default();
        let Setting::Map(sections) = settings else { return Ok(parts) };
        for (key, section) in sections {
            let of_items = |items: &[Setting]| {
                items.iter().map(|item| Part::new(key, item)).collect::<Result<_, _>>()
            };
            match (&**key, section) {
                ("listeners", Setting::List(items)) => parts.listeners = of_items(items)?,
                ("routes", Setting::List(items)) => parts.routes = of_items(items)?,
                ("pools", Setting::Map(pools)) => {
                    for (name, pool) in pools {
                        parts.pools.push(Part::new(name, pool)?);
                    }
                }
                _ => drop(parts.others.insert(key.to_string(), Part::new(key, section)?)),
            }
        }
        Ok(parts)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.others.values().chain(&self.listeners).chain(&self.routes).chain(&self.pools)
    }
}

/// The value of a top-level key.
#[derive(Serialize)]
#[serde(untagged)]
enum Section<'a> {
    Whole(&'a RawValue),
    List(Vec<&'a RawValue>),
    Map(BTreeMap<&'a str, &'a RawValue>),
}

impl Serialize for Parts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let others = self.others.values().map(|part| (&*part.key, Section::Whole(&part.shown)));
        let mut sections: BTreeMap<_, _> = others.collect();
        for (key, parts) in [("listeners", &self.listeners), ("routes", &self.routes)] {
            if !parts.is_empty() {
                sections.insert(key, Section::List(parts.iter().map(|own| &*own.shown).collect()));
            }
        }
        if !self.pools.is_empty() {
            let pools = self.pools.iter().map(|part| (&*part.key, &*part.shown));
            sections.insert("pools", Section::Map(pools.collect()));
        }
        sections.serialize(serializer)
    }
}
