//! `cors`.

use std::time::Duration;

use http::HeaderName;
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::{ConfigError, shorten};
use crate::route::condition::MethodName;
use crate::values::forms::OptionalTime;
use crate::values::origin_pattern::OriginPattern;
use crate::values::shapes::Many;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Cors {
    /// The origins whose pages may read the answers: `https://app.example.com`, `"https://*.example.com"` or `"*"`.
    #[schemars(example = ["https://app.example.com"])]
    pub origins: Many<OriginPattern>,
    /// The methods that they may use besides GET, HEAD and POST, or `"*"`. Default: the route's `methods`.
    #[serde(default)]
    pub methods: TokenList,
    /// The headers that they may send, such as Authorization and Content-Type, or `"*"`.
    #[serde(default)]
    pub headers: TokenList,
    /// The headers of an answer that they may read, besides the safelisted ones, or `"*"`.
    #[serde(default)]
    pub expose: TokenList,
    /// Let them send cookies, and read the answers to such requests.
    #[serde(default)]
    pub credentials: bool,
    /// Let `credentials` go with origins that any site has, such as `"*"`. Every site can then act as your users.
    #[serde(default)]
    insecure_any_origin: bool,
    /// How long a browser may remember the answer to a preflight. Default: its own 5 seconds.
    #[serde(default, with = "OptionalTime::<0>")]
    pub max_age: Option<Duration>,
}

/// Names of methods or headers, joined as a header's value lists them.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(with = "Many<String>", description = "")]
pub struct TokenList(String);

impl Cors {
    /// Whether answers give the origin as `*`. Browsers do not take that for a request with credentials.
    pub fn answers_with_wildcard(&self) -> bool {
        !self.credentials && self.origins.contains(&OriginPattern::Any)
    }

    /// Checks the settings, and gives `methods` its default from those of the route.
    pub(crate) fn finish(&mut self, route_methods: &[MethodName]) -> Result<(), ConfigError> {
        let fail = |key, message: &str| Err(ConfigError::new(message).under(key));
        if self.credentials
            && !self.insecure_any_origin
            && self.origins.iter().any(OriginPattern::is_open_to_any_site)
        {
            return fail(
                "credentials",
                "with the origin `*`, `https://*` or `null`, this would let any site act as your users; list the origins",
            );
        }
        if self.credentials && self.expose.has_wildcard() {
            return fail("expose", "browsers ignore `*` with `credentials`; list the headers");
        }
        if self.methods.0.is_empty() {
            let names: Vec<_> = route_methods.iter().map(|name| name.0.as_str()).collect();
            self.methods.0 = names.join(", ");
        }
        self.methods.0.make_ascii_uppercase();
        Ok(())
    }
}

impl TokenList {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator(", ")
    }

    pub fn has_wildcard(&self) -> bool {
        self.iter().any(|name| name == "*")
    }
}

impl<'de> Deserialize<'de> for TokenList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let names = Many::<String>::deserialize(deserializer)?;
        let is_valid = |name: &&String| {
            *name == "*" || (!name.contains('*') && name.parse::<HeaderName>().is_ok())
        };
        match names.iter().find(|name| !is_valid(name)) {
            Some(name) => Err(D::Error::custom(format!(
                "`{}` is not one name; write a list of whole names, or \"*\"",
                shorten(name)
            ))),
            None => Ok(Self(names.join(", "))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::Config;

    #[test]
    fn an_unsafe_or_useless_setting_is_refused() {
        for (keys, expected) in [
            ("origins: ['https://a.test', '*'], credentials: true", "credentials: with the origin"),
            ("origins: ['null'], credentials: true", "credentials: with the origin"),
            ("origins: 'https://a.test', expose: '*', credentials: true", "list the headers"),
            ("origins: 'https://*:8443', credentials: true", "credentials: with the origin"),
            ("methods: [PUT]", "`origins` is missing"),
            ("origins: [a.test]", "start it with its scheme"),
            ("origins: '*', methods: 'GET, PUT'", "is not one name"),
            ("origins: '*', headers: [X-*]", "is not one name"),
        ] {
            let file = format!(
                "listeners: [{{address: '127.0.0.1:0'}}]\nroutes: [{{respond: {{}}, cors: {{{keys}}}}}]"
            );
            let error = Config::parse(file.as_bytes(), Path::new("")).unwrap_err().to_string();
            assert!(error.contains("routes[0].cors") && error.contains(expected), "{error}");
        }
    }
}
