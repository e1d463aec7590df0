//! `server.store`: the Redis or Valkey server in which gateways keep the counts of shared rate limits.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::ConfigError;
use crate::values::file_store::FileStore;
use crate::values::forms::{Block, Time};
use crate::values::from_text;
use crate::values::tls::BackendTls;
use crate::values::token::Token;

const DEFAULT_PORT: u16 = 6379;
const MAX_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct StoreConfig {
    /// `redis://[USER@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS.
    #[schemars(extend("examples" = ["redis://127.0.0.1:6379"]))]
    pub url: StoreUrl,
    /// A file with the password. It is read for each connection, so it can be rotated.
    password_file: Option<PathBuf>,
    /// Connect with TLS; `{}` trusts the system's CAs. Default: as the URL's scheme says.
    #[serde(default, with = "Block::<BackendTls>")]
    pub tls: Option<BackendTls>,
    /// How long a request waits for the store, at most 5s. After that the gateway decides alone.
    #[serde(default = "default_timeout", with = "Time::<1>")]
    pub timeout: Duration,
}

/// The address of a store. It may hold a password, so only its host and port are ever shown.
#[derive(Clone, PartialEq, JsonSchema)]
#[schemars(with = "String")]
pub struct StoreUrl {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    pub user: Option<String>,
    pub database: u16,
    password: Option<String>,
    asks_for_tls: bool,
}

impl StoreConfig {
    /// Checks the settings, and reads the files that they name.
    pub(crate) fn finish(&mut self, directory: &Path) -> Result<(), ConfigError> {
        if self.timeout > MAX_TIMEOUT {
            return Err(ConfigError::new("must be at most 5s").under("timeout"));
        }
        if let Some(path) = &mut self.password_file {
            *path = directory.join(&*path);
            let checked = match self.url.password {
                Some(_) => Err(ConfigError::new("`url` has a password too; keep one")),
                None => Token::read(path).map(drop).map_err(ConfigError::new),
            };
            checked.map_err(|error| error.under("password_file"))?;
        }
        if self.url.user.is_some() && self.url.password.is_none() && self.password_file.is_none() {
            return Err(ConfigError::new("names a user, so add `password_file`").under("url"));
        }
        if self.url.asks_for_tls {
            self.tls.get_or_insert_default();
        }
        let loaded = self.tls.as_mut().map_or(Ok(()), |tls| tls.load(FileStore::Disk(directory)));
        loaded.map_err(|error| error.under("tls"))
    }

    /// The password as it is now, from its file or from the URL.
    pub fn read_password(&self) -> Result<Option<String>, ConfigError> {
        match &self.password_file {
            Some(path) => Ok(Some(Token::read(path)?.reveal().to_owned())),
            None => Ok(self.url.password.clone()),
        }
    }
}

impl StoreUrl {
    /// Takes `HOST:PORT` for `redis://HOST:PORT`. No error quotes the text.
    fn parse(text: &str) -> Result<Self, String> {
        let scheme = if text.contains("://") { "" } else { "redis://" };
        let url = url::Url::parse(&format!("{scheme}{}", text.trim()))
            .map_err(|error| format!("not a valid URL: {error}"))?;
        let asks_for_tls = match url.scheme() {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err("expected a URL that starts with redis:// or rediss://".into()),
        };
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or("needs a host")?;
        let database = match url.path().trim_matches('/') {
            "" => Some(0),
            number => number.parse().ok(),
        };
        let database = database
            .filter(|_| url.query().is_none() && url.fragment().is_none())
            .ok_or("may have only a database's number after the port, as in /0")?;
        let decoded = |part: &str| {
            (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned())
        };
        Ok(Self {
            host: host.trim_matches(['[', ']']).to_ascii_lowercase(),
            port: url.port().unwrap_or(DEFAULT_PORT),
            user: decoded(url.username()),
            database,
            password: url.password().and_then(decoded),
            asks_for_tls,
        })
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<'de> Deserialize<'de> for StoreUrl {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, Self::parse)
    }
}

fn default_timeout() -> Duration {
    Duration::from_millis(5)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    fn load(store: &str) -> Result<Config, String> {
        let file = format!(
            "server: {{store: {store}}}\nlisteners: [{{address: '127.0.0.1:0'}}]\nroutes: [{{respond: {{}}}}]"
        );
        Config::parse(file.as_bytes(), Path::new("")).map_err(|error| error.to_string())
    }

    #[test]
    fn a_url_gives_its_parts_and_shows_no_password() {
        let config = load("{url: 'REDISS://gate:s3cret%2F@[::1]/2'}").unwrap();
        let store = config.server.store.as_ref().unwrap();
        assert_eq!(store.url.to_string(), "[::1]:6379");
        assert_eq!((store.url.user.as_deref(), store.url.database), (Some("gate"), 2));
        assert_eq!(store.read_password().unwrap().unwrap(), "s3cret/");
        assert!(store.tls.is_some());
        let shown = format!("{store:?} {}", config.effective.without_secrets().get());
        assert!(!shown.contains("s3cret"), "{shown}");

        let plain = load("{url: 'Store.test:7000'}").unwrap().server.store.unwrap();
        assert!(plain.url.to_string() == "store.test:7000" && plain.tls.is_none());
    }

    #[test]
    fn a_group_is_shared_on_all_its_routes_or_on_none() {
        let file = "server: {store: {url: a}}\nlisteners: [{address: '127.0.0.1:0'}]\nroutes:
  - {path: /a, respond: {}, rate_limit: {per_second: 1, group: api, shared: true}}
  - {respond: {}, rate_limit: {per_second: 1, group: api}}";
        let error = Config::parse(file.as_bytes(), Path::new("")).unwrap_err().to_string();
        assert!(error.contains("`shared: true` in routes[0]"), "{error}");
    }

    #[test]
    fn a_mistake_in_the_store_is_named() {
        for (store, expected) in [
            ("{url: 'http://:s3cret@a'}", "url: expected a URL that starts with redis://"),
            ("{url: 'redis://:s3cret@a/x'}", "only a database's number"),
            ("{url: 'redis://a?password=s3cret'}", "only a database's number"),
            ("{url: 'redis:///0'}", "needs a host"),
            ("{url: 'redis://s3cret@a'}", "add `password_file`"),
            ("{url: 'redis://:s3cret@a', password_file: b}", "keep one"),
            ("{url: a, password_file: absent}", "server.store.password_file: "),
            ("{url: a, tls: {ca: absent}}", "server.store.tls.ca: "),
            ("{url: a, timeout: 6s}", "at most 5s"),
        ] {
            let error = load(store).unwrap_err();
            assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
        }
    }
}
