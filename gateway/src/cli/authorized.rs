//! One request, with the admin token, to each of several gateways.

use std::path::PathBuf;

use anyhow::ensure;
use evenkeel_config::{HttpUrl, Token};
use futures::future::join_all;
use http::Method;
use serde::de::DeserializeOwned;

use super::admin_client::{AdminRequest, Gateways, PACKAGED_TOKEN, explain_token, local_token};

#[derive(clap::Args)]
pub struct AuthorizedGateways {
    #[command(flatten)]
    gateways: Gateways,
    /// A file that holds the admin token; for the default gateway, /etc/evenkeel/admin.token if it can be read
    #[arg(long, value_name = "FILE", env = "EVENKEEL_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

impl AuthorizedGateways {
    /// Asks all the gateways at once, and gives each answer to `print`. Fails in the end if any gateway did.
    pub async fn ask_each<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        print: impl Fn(&HttpUrl, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let token = self.token_file.as_deref().map(Token::read).transpose()?;
        let gateways = self.gateways.connect()?;
        let ask = async |gateway| {
            let local = local_token(gateway, PACKAGED_TOKEN.as_ref());
            let token = token.as_ref().or(local.as_ref());
            AdminRequest { method: method.clone(), path, body: None, token }.send(gateway).await
        };
        let mut failures = Vec::new();
        for (gateway, answer) in gateways.iter().zip(join_all(gateways.iter().map(ask)).await) {
            match answer {
                Ok(answer) => print(gateway, answer)?,
                Err(error) => failures.push(format!("{gateway}: {:#}", explain_token(error))),
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(())
    }
}
