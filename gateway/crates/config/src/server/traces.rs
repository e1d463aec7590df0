//! Where traces go, and how many.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use http::HeaderValue;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::ConfigError;
use crate::route::action::percent;
use crate::route::header_edits::FieldName;
use crate::values::HttpUrl;
use crate::values::forms::Within;
use crate::values::shapes::Verbatim;
use crate::values::token::Token;

const MAX_HEADERS: usize = 32;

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
    /// Headers for each request to the collector, by name. Their values are treated as secrets.
    #[serde(default)]
    pub headers: BTreeMap<FieldName, SecretValue>,
    /// A file with a bearer token for the collector. It is read for each request, so it can be rotated.
    pub token_file: Option<PathBuf>,
}

/// A header's value that is marked as sensitive, so that `Debug` does not show it.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "Verbatim", description = "")]
pub struct SecretValue(pub HeaderValue);

impl<'de> Deserialize<'de> for SecretValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut value = HeaderValue::try_from(Verbatim::deserialize(deserializer)?.0.trim())
            .map_err(|_| D::Error::custom("holds a line break or control character"))?;
        value.set_sensitive(true);
        Ok(Self(value))
    }
}

impl TracingConfig {
    /// Checks the headers, and that the token can be read.
    pub(crate) fn finish(&mut self, directory: &Path) -> Result<(), ConfigError> {
        self.check_headers().map_err(|error| error.under("headers"))?;
        if let Some(path) = &mut self.token_file {
            *path = directory.join(&*path);
            Token::read(path).map_err(|error| ConfigError::new(error).under("token_file"))?;
        }
        Ok(())
    }

    fn check_headers(&self) -> Result<(), ConfigError> {
        if self.headers.len() > MAX_HEADERS {
            return Err(ConfigError::new(format!("exceeds the limit of {MAX_HEADERS} headers")));
        }
        for FieldName(spelled, name) in self.headers.keys() {
            let fault = if [CONTENT_TYPE, CONTENT_ENCODING].contains(name) {
                "describes the body, which is always uncompressed protobuf; leave it out"
            } else if name == AUTHORIZATION && self.token_file.is_some() {
                "is also set by `token_file`; keep one"
            } else {
                continue;
            };
            return Err(ConfigError::new(fault).under(spelled));
        }
        Ok(())
    }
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
