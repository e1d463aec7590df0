//! The CA that listeners get their certificates from.

use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::diagnostics::error::ConfigError;
use crate::values::HttpUrl;
use crate::values::file_store::FileStore;
use crate::values::pem::read_chain;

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
    #[serde(skip)]
    pub roots: Vec<CertificateDer<'static>>,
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
