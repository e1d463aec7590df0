//! Where traces go, and how many.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::route::action::percent;
use crate::values::HttpUrl;
use crate::values::forms::Within;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct TracingConfig {
    /// A collector that takes OTLP over HTTP. `/v1/traces` is added unless the URL ends in it.
    #[schemars(extend("examples" = ["http://127.0.0.1:4318"]))]
    pub endpoint: HttpUrl,
    /// The share of requests without a `traceparent` that are traced.
    #[serde(default = "one_percent", deserialize_with = "percent")]
    #[schemars(range(min = 0, max = 100))]
    pub sample_percent: f64,
    /// The most requests a second that are traced because their `traceparent` asks for it.
    #[serde(default = "hundred", with = "Within::<0, 1_000_000>")]
    pub max_followed_per_second: u32,
    /// What the collector calls the gateway.
    #[serde(default = "evenkeel")]
    pub service_name: String,
}

fn one_percent() -> f64 {
    1.0
}

fn hundred() -> u32 {
    100
}

fn evenkeel() -> String {
    "evenkeel".into()
}
