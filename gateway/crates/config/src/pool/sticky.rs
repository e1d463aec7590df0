//! A pool's `sticky`.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use siphasher::sip::SipHasher24;

use crate::diagnostics::error::ConfigError;
use crate::values::address::Address;
use crate::values::digest::sha256;
use crate::values::file_store::FileStore;
use crate::values::forms::OptionalTime;
use crate::values::token::Token;
use crate::values::{HostName, from_text};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sticky {
    /// The cookie's name.
    #[serde(deserialize_with = "cookie_name")]
    pub cookie: String,
    /// How long a browser keeps it after its latest request. Default: until the browser closes.
    #[serde(with = "OptionalTime::<1_000>")]
    pub max_age: Option<Duration>,
    /// The cookie's Path.
    #[serde(deserialize_with = "cookie_path")]
    pub path: String,
    /// The cookie's Domain. Default: only the request's host.
    #[serde(skip_serializing)]
    pub domain: Option<HostName>,
    /// The cookie's SameSite. Default: the browser's.
    pub same_site: Option<SameSite>,
    /// A file with a secret that all gateways share. Without one, somebody who knows the pool's name can
    /// test guesses at an address against a cookie.
    secret_file: Option<PathBuf>,
    #[serde(skip)]
    key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SameSite {
    /// Only with requests from the same site.
    Strict,
    /// With links from other sites too.
    Lax,
    /// With every request. Browsers take that only over HTTPS.
    None,
}

#[derive(Clone, Default, PartialEq)]
struct Key([u8; 16]);

impl Default for Sticky {
    fn default() -> Self {
        Self {
            cookie: "route".into(),
            max_age: None,
            path: "/".into(),
            domain: None,
            same_site: None,
            secret_file: None,
            key: Key::default(),
        }
    }
}

impl Sticky {
    /// What stands for a backend in the cookie. Browsers keep it, so no release may change it.
    pub fn token(&self, backend: Address) -> u64 {
        SipHasher24::new_with_key(&self.key.0).hash(backend.to_string().as_bytes())
    }

    /// The key of the tokens, if it comes from a `secret_file`.
    pub(crate) fn secret_key(&self) -> Option<&[u8]> {
        self.secret_file.is_some().then_some(&self.key.0)
    }

    pub(crate) fn finish(&mut self, pool: &str, store: FileStore<'_>) -> Result<(), ConfigError> {
        let secret = self.secret_file.as_ref().map(|file| Token::read_from(store, file));
        let secret =
            secret.transpose().map_err(|error| ConfigError::new(error).under("secret_file"))?;
        let secret = secret.as_ref().map_or("", Token::reveal);
        let key = sha256([pool, secret].join(" ").as_bytes());
        self.key = Key(std::array::from_fn(|at| key[at]));
        Ok(())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("secret")
    }
}

fn cookie_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    from_text(deserializer, |text| match text.parse::<http::HeaderName>() {
        Ok(_) => Ok(text.to_owned()),
        Err(_) => Err("expected a cookie's name, of letters, digits, `-` and `_`".into()),
    })
}

fn cookie_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    from_text(deserializer, |text| {
        let is_path =
            text.starts_with('/') && text.bytes().all(|b| b.is_ascii_graphic() && b != b';');
        is_path
            .then(|| text.to_owned())
            .ok_or("expected a path that starts with /, with no space or `;`".into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backends_token_stays_the_same_and_differs_by_pool() {
        let token = |pool| {
            let mut sticky = Sticky::default();
            sticky.finish(pool, FileStore::working_directory()).unwrap();
            sticky.token(Address::Ip(([10, 0, 0, 1], 80).into()))
        };
        assert_eq!(token("app"), 7_513_484_066_847_656_692);
        assert_ne!(token("app"), token("api"));
    }
}
