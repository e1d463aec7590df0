//! `jwt`: which bearer tokens a route lets in.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::diagnostics::error::ConfigError;
use crate::route::header_edits::{FieldName, FieldValue, HeaderEdits};
use crate::route::loader::Loader;
use crate::values::file_store::FileStore;
use crate::values::forms::{Block, OptionalTime, Time};
use crate::values::shapes::Many;
use crate::values::template::{Part, Template, Variable};
use crate::values::{HttpUrl, from_text};

const URL_REFRESH: Duration = Duration::from_secs(60);
const FILE_REFRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub struct Jwt {
    /// The URL or file of the provider's public keys, as a JSON Web Key Set.
    pub jwks: KeyLocation,
    /// What a token's `iss` must be, or a list of choices. Default: anything.
    #[serde(default)]
    pub issuer: Many<String>,
    /// What a token's `aud` must name, or a list of choices. Default: only tokens with no `aud` pass.
    #[serde(default, with = "Block::<Many<String>>")]
    pub audience: Option<Many<String>>,
    /// Claims to pass to the backend, as in `{sub: X-User}`. A client's own headers are always dropped.
    #[serde(default)]
    pub copy_claims: BTreeMap<String, FieldName>,
    /// How far the provider's clock may be off, for `exp` and `nbf`.
    #[serde(default = "default_leeway", with = "Time::<0>")]
    pub leeway: Duration,
    /// How often the keys are read again. Default: 1m for a URL, and 1s for a file.
    #[serde(default, with = "OptionalTime::<1000>")]
    refresh: Option<Duration>,
    /// Fetch the keys over plain HTTP from another machine. Whoever can alter them on the way can forge tokens.
    #[serde(default)]
    insecure_http: bool,
}

fn default_leeway() -> Duration {
    Duration::from_secs(1)
}

impl Jwt {
    pub fn refresh_interval(&self) -> Duration {
        self.refresh.unwrap_or(match self.jwks {
            KeyLocation::Url(_) => URL_REFRESH,
            KeyLocation::File(_) => FILE_REFRESH,
        })
    }

    pub fn audiences(&self) -> &[String] {
        self.audience.as_deref().unwrap_or_default()
    }

    /// Checks where the keys come from, and adds `copy_claims` to the route's `request_headers`. As headers
    /// that are set from `{claim:NAME}`, they follow every rule for identity headers.
    pub(crate) fn finish(
        &mut self,
        request_headers: &mut HeaderEdits,
        store: FileStore<'_>,
        loader: &mut Loader,
    ) -> Result<(), ConfigError> {
        match &mut self.jwks {
            KeyLocation::File(path) => {
                *path = store.on_disk(path).map_err(|error| error.under("jwks"))?;
                loader.check_key_set(path).map_err(|error| error.under("jwks"))?;
            }
            KeyLocation::Url(url) if !self.insecure_http && is_exposed(url) => {
                let why = "is plain HTTP, so anybody on the way could forge tokens; \
                           use https://, or set `insecure_http: true`";
                return Err(ConfigError::new(why).under("jwks"));
            }
            KeyLocation::Url(_) => {}
        }
        for (claim, header) in &self.copy_claims {
            let refuse = |why: &str| Err(ConfigError::new(why).under(claim).under("copy_claims"));
            if header.1 == http::header::HOST {
                return refuse("cannot be copied to Host");
            }
            if request_headers.set.contains_key(header) || request_headers.add.contains_key(header)
            {
                return refuse(
                    "names a header that another claim or `request_headers` gives; keep one",
                );
            }
            let claim = Part::Variable { variable: Variable::Claim(claim.clone()), is_raw: false };
            request_headers.set.insert(header.clone(), FieldValue(Template(vec![claim])));
        }
        Ok(())
    }

    /// Each is a key, and what leaving it out does.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let issuer = "jwt.issuer: is missing, so the tokens of every issuer that shares these keys pass; \
                      write the `iss` of your tokens";
        let audience = "jwt.audience: is missing, so every token that has an `aud` is refused; \
                        write the `aud` of your tokens, or [] if they have none";
        let issuer = self.issuer.is_empty().then_some(issuer);
        issuer.into_iter().chain(self.audience.is_none().then_some(audience))
    }
}

/// Whether an answer from `url` crosses a network without TLS.
fn is_exposed(url: &HttpUrl) -> bool {
    let url = url.with_path(&[]);
    let is_local = match url.host() {
        Some(url::Host::Ipv4(ip)) => ip.is_loopback(),
        Some(url::Host::Ipv6(ip)) => ip.is_loopback(),
        Some(url::Host::Domain(name)) => name == "localhost",
        None => false,
    };
    url.scheme() == "http" && !is_local
}

/// Where a key set is. Of a URL, only the scheme, host and port are shown.
#[derive(Clone, Debug, PartialEq, JsonSchema)]
#[schemars(with = "String", example = &"https://sso.example.com/keys")]
pub enum KeyLocation {
    Url(HttpUrl),
    File(PathBuf),
}

impl KeyLocation {
    /// The whole location, which tells key sets apart. It may hold secrets, so it must not be shown.
    pub fn id(&self) -> String {
        match self {
            Self::Url(url) => url.with_path(&[]).into(),
            Self::File(path) => path.display().to_string(),
        }
    }
}

impl<'de> Deserialize<'de> for KeyLocation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text(deserializer, |text| match text {
            "" => Err("expected a URL or the path of a file".into()),
            _ if text.starts_with('{') => {
                Err("expected a URL or a path, found keys; put them in a file".into())
            }
            _ if text.contains("://") => HttpUrl::parse(text).map(Self::Url),
            _ => Ok(Self::File(text.into())),
        })
    }
}

impl fmt::Display for KeyLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Url(url) => url.fmt(f),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
