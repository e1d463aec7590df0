//! Which responses a route compresses.

use std::collections::BTreeSet;

use crate::yaml::{Map, Yaml};

#[derive(Clone, Default)]
pub enum Compression {
    #[default]
    Off,
    Types(BTreeSet<String>),
}

impl Compression {
    /// What one route compresses that stands for two locations.
    pub fn and(self, other: &Self) -> Self {
        match (self, other) {
            (Self::Types(own), Self::Types(others)) => Self::Types(&own | others),
            (own, Self::Off) => own,
            (Self::Off, other) => other.clone(),
        }
    }

    pub fn into_yaml(self) -> Option<Yaml> {
        match self {
            Self::Off => None,
            Self::Types(types) => Some(Map::default().with("types", Vec::from_iter(types)).into()),
        }
    }
}
