//! `rate_limit`.

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::values::forms::Within;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct RateLimit {
    /// Requests a second; 0.5 is one in two seconds.
    #[serde(deserialize_with = "rate")]
    #[schemars(range(min = 0.001, max = 1_000_000))]
    pub per_second: f64,
    /// How many may come at once. Default: a second's worth.
    #[serde(default, with = "Within::<1, 1_000_000>")]
    pub burst: Option<u32>,
}

fn rate<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        rate @ 0.001..=1e6 => Ok(rate),
        other => Err(D::Error::custom(format!(
            "expected a number from 0.001 to 1000000, found {other:?}"
        ))),
    }
}
