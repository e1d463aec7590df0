//! Calls to a running gateway's admin API.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow};
use evenkeel_config::{HttpUrl, Token, read_document};
use http::{Method, StatusCode};
use serde::de::DeserializeOwned;

use crate::admin::views::ErrorView;
use crate::upstream::{client_builder, http_client, without_url};

const TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_URL: &str = "http://127.0.0.1:9901";
/// The token that the Debian package makes for the gateway at [`DEFAULT_URL`].
pub const PACKAGED_TOKEN: &str = "/etc/evenkeel/admin.token";
const UNREACHABLE: &str = "cannot reach the admin listener (is `admin.address` set, and does --admin name it, with https:// if it has `tls`?)";

#[derive(clap::Args)]
pub struct Gateways {
    /// A gateway's admin listener; repeat it to address several
    #[arg(
        long = "admin",
        value_name = "URL",
        env = "EVENKEEL_ADMIN",
        hide_env_values = true,
        value_delimiter = ',',
        default_value = DEFAULT_URL,
        value_parser = HttpUrl::parse,
        global = true
    )]
    pub urls: Vec<HttpUrl>,
    /// A PEM file of the CAs to trust for an https:// admin listener; by default, the system's
    #[arg(long, value_name = "FILE", env = "EVENKEEL_ADMIN_CA", global = true)]
    admin_ca: Option<PathBuf>,
    /// A PEM file with a client certificate and its key, for an admin listener with `client_ca`
    #[arg(long, value_name = "FILE", env = "EVENKEEL_ADMIN_CERT", global = true)]
    admin_cert: Option<PathBuf>,
}

/// Set if the flags ask for more than the usual client has.
static OWN_CLIENT: OnceLock<reqwest::Client> = OnceLock::new();

impl Gateways {
    /// Puts the flags for TLS in force for every [`AdminRequest`].
    pub fn connect(&self) -> anyhow::Result<&[HttpUrl]> {
        let mut builder = client_builder();
        if let Some(path) = &self.admin_ca {
            let roots = reqwest::Certificate::from_pem_bundle(&read_document(path)?)
                .ok()
                .filter(|all| !all.is_empty());
            builder =
                builder.tls_certs_only(roots.context("--admin-ca: expected certificates in PEM")?);
        }
        if let Some(path) = &self.admin_cert {
            let identity = reqwest::Identity::from_pem(&read_document(path)?).ok();
            builder = builder.identity(
                identity.context("--admin-cert: expected a certificate and its key, in PEM")?,
            );
        }
        if self.admin_ca.is_some() || self.admin_cert.is_some() {
            let _ = OWN_CLIENT.set(builder.build()?);
        }
        Ok(&self.urls)
    }
}

/// The token in `file`, if this user can read it and `gateway` is the default one. No other gateway may
/// learn it.
pub fn local_token(gateway: &HttpUrl, file: &Path) -> Option<Token> {
    (gateway.to_string() == DEFAULT_URL).then(|| Token::read(file).ok())?
}

/// The gateway answered, and said no.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub status: StatusCode,
    message: String,
}

pub fn is_refused_with(error: &anyhow::Error, status: StatusCode) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|refused| refused.status == status)
}

/// Replaces the API's refusal of a token with one that says how a command is given the token.
pub fn explain_token(error: anyhow::Error) -> anyhow::Error {
    if is_refused_with(&error, StatusCode::UNAUTHORIZED) {
        anyhow!(
            "this command needs the right token; give its file with --token-file, or with the Debian package use sudo"
        )
    } else {
        error
    }
}

pub struct AdminRequest<'a> {
    pub method: Method,
    /// The segments after `/api/v1`.
    pub path: &'a [&'a str],
    pub body: Option<&'a serde_json::Value>,
    pub token: Option<&'a Token>,
}

impl<'a> AdminRequest<'a> {
    pub fn get(path: &'a [&'a str]) -> Self {
        Self { method: Method::GET, path, body: None, token: None }
    }

    pub async fn send<T: DeserializeOwned>(&self, gateway: &HttpUrl) -> anyhow::Result<T> {
        let url = gateway.with_path(&[&["api", "v1"], self.path].concat());
        let client = OWN_CLIENT.get().map_or_else(|| http_client(&url), Ok)?;
        let mut request = client.request(self.method.clone(), url).timeout(TIMEOUT);
        if let Some(body) = self.body {
            request = request.json(body);
        }
        if let Some(token) = self.token {
            request = request.bearer_auth(token.reveal());
        }
        let response = request.send().await.map_err(without_url).context(UNREACHABLE)?;
        let status = response.status();
        let body = response.bytes().await.map_err(without_url)?;
        let foreign = |_| anyhow!("answered {status}, but not as Evenkeel's admin listener does");
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(foreign);
        }
        let ErrorView { error } = serde_json::from_slice(&body).map_err(foreign)?;
        Err(Refused { status, message: error }.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_local_token_goes_to_the_default_gateway_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "s3cret").unwrap();
        let token = |url, file| local_token(&HttpUrl::parse(url).unwrap(), file);
        assert!(token("127.0.0.1:9901", file.path()).unwrap().matches("s3cret"));
        assert!(token("127.0.0.1:9911", file.path()).is_none());
        assert!(token("10.0.0.1:9901", file.path()).is_none());
        assert!(token("127.0.0.1:9901", &file.path().join("missing")).is_none());
    }
}
