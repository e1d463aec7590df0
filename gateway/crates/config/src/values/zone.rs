//! Zones, and the preference for the gateway's own.

use std::fmt;
use std::num::NonZeroU16;
use std::sync::LazyLock;

use indexmap::IndexSet;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::values::forms::Within;
use crate::values::from_text;

const MAX_BYTES: usize = 128;

/// Every name that the process has met, so that a backend holds only a number.
static NAMES: LazyLock<Mutex<IndexSet<String>>> = LazyLock::new(Mutex::default);

/// The name of a zone, in any letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String", example = &"eu-1a")]
pub struct Zone(NonZeroU16);

impl Zone {
    /// `None` if `name` is empty, too long or not printable, or the process has met 65,535 others.
    pub fn new(name: &str) -> Option<Self> {
        let (name, mut names) = (name.trim().to_lowercase(), NAMES.lock());
        let is_valid = (1..=MAX_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        let index = match names.get_index_of(&name) {
            None if is_valid && names.len() < usize::from(u16::MAX) => names.insert_full(name).0,
            known => known?,
        };
        NonZeroU16::new(index as u16 + 1).map(Self)
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = NAMES.lock()[usize::from(self.0.get()) - 1].clone();
        name.fmt(f)
    }
}

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| {
            Self::new(text).ok_or_else(|| {
                format!("expected a zone's name of up to {MAX_BYTES} bytes, such as eu-1a")
            })
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PreferZone {
    /// With less of the zone's weight healthy, requests spill to other zones in proportion.
    #[serde(with = "Within::<0, 100>")]
    pub min_healthy_percent: u32,
}

impl Default for PreferZone {
    fn default() -> Self {
        Self { min_healthy_percent: 70 }
    }
}
