//! The CA that listeners get their certificates from.

use std::fmt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::pki_types::CertificateDer;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::error::ConfigError;
use crate::values::HttpUrl;
use crate::values::file_store::FileStore;
use crate::values::pem::{about, read_chain};
use crate::values::token::Token;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("required" = ["agree_to_terms"]))]
pub struct AcmeConfig {
    /// The CA's directory URL. Default: Let's Encrypt.
    #[schemars(extend("examples" = [LETS_ENCRYPT]))]
    directory: Option<HttpUrl>,
    /// Where the CA may write about the account.
    pub email: Option<String>,
    /// Must be true: you accept the CA's terms of service.
    #[schemars(with = "bool", extend("examples" = [true]))]
    agree_to_terms: Option<bool>,
    /// A directory for keys and certificates. Default: `acme`, beside `server.state_file` or else this file.
    storage: Option<PathBuf>,
    /// A PEM file of the CAs to trust for `directory` itself. Default: the system's.
    ca: Option<PathBuf>,
    /// The kind of certificate to order, among those that the CA offers. Default: the CA's choice.
    #[schemars(example = &"shortlived")]
    pub profile: Option<String>,
    /// Your account with a CA that requires external account binding. Default: none.
    pub external_account: Option<ExternalAccount>,
    #[serde(skip)]
    pub roots: Vec<CertificateDer<'static>>,
}

/// The credentials that bind a new ACME account to a customer of the CA (RFC 8555, section 7.3.4).
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
pub struct ExternalAccount {
    /// The key's identifier, which the CA may call the EAB KID.
    #[schemars(example = &"kid-1")]
    pub key_id: String,
    /// A file that holds the HMAC key, in base64url as the CA gives it.
    #[schemars(example = &"eab.key")]
    key_file: PathBuf,
    #[serde(skip)]
    pub key: Vec<u8>,
}

impl fmt::Debug for ExternalAccount {
    /// Leaves the key out.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExternalAccount").field("key_id", &self.key_id).finish_non_exhaustive()
    }
}

impl ExternalAccount {
    fn finish(&mut self, directory: &Path) -> Result<(), ConfigError> {
        if self.key_id.trim().is_empty() {
            return Err(ConfigError::new("is empty; the CA gives it with the key").under("key_id"));
        }
        let path = directory.join(&self.key_file);
        let text = Token::read(&path).map_err(|error| ConfigError::new(error).under("key_file"))?;
        // Some CAs pad the key, or write it in plain base64.
        let text = text.reveal().trim_end_matches('=').replace('+', "-").replace('/', "_");
        let key = BASE64_URL_SAFE_NO_PAD.decode(text).ok().filter(|key| !key.is_empty());
        self.key = key.ok_or_else(|| {
            about(&path, "expected the HMAC key in base64url, as the CA gives it").under("key_file")
        })?;
        Ok(())
    }
}

impl AcmeConfig {
    pub fn directory(&self) -> String {
        self.directory.as_ref().map_or(LETS_ENCRYPT.into(), |url| url.with_path(&[]).into())
    }

    /// The two folders that may hold this CA's files: the one named for its host, and the one that it
    /// gets if another CA on that host has the first.
    pub fn storage_folders(&self) -> [PathBuf; 2] {
        let directory = self.directory();
        let authority = directory.split('/').nth(2).and_then(|all| all.rsplit('@').next());
        let host = authority.unwrap_or_default();
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, directory.as_bytes());
        let suffix = const_hex::encode(&digest.as_ref()[..6]);
        let storage = self.storage.clone().unwrap_or_default();
        [storage.join(host), storage.join(format!("{host}-{suffix}"))]
    }

    pub(crate) fn finish(
        &mut self,
        directory: &Path,
        state_file: Option<&Path>,
    ) -> Result<(), ConfigError> {
        if self.agree_to_terms != Some(true) {
            return Err(ConfigError::new("must be true; read the CA's terms of service first")
                .under("agree_to_terms"));
        }
        if self
            .email
            .as_ref()
            .is_some_and(|email| !email.contains('@') || email.contains([' ', ':', ',']))
        {
            return Err(
                ConfigError::new("expected one address, as in ops@example.com").under("email")
            );
        }
        if self.profile.as_ref().is_some_and(|profile| profile.trim().is_empty()) {
            let message = "is empty; name one of the CA's profiles, or leave it out";
            return Err(ConfigError::new(message).under("profile"));
        }
        if let Some(account) = &mut self.external_account {
            account.finish(directory).map_err(|error| error.under("external_account"))?;
        }
        let by_default = || state_file.and_then(Path::parent).unwrap_or(directory).join("acme");
        self.storage =
            Some(self.storage.as_ref().map_or_else(by_default, |path| directory.join(path)));
        if let Some(path) = &self.ca {
            self.roots =
                read_chain(FileStore::Disk(directory), path).map_err(|error| error.under("ca"))?;
        }
        Ok(())
    }
}
