//! Requests, with the admin token, to each of several gateways.

use std::path::PathBuf;

use anyhow::ensure;
use evenkeel_config::{HttpUrl, Token};
use futures::future::join_all;
use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::admin_client::{AdminRequest, Gateways, PACKAGED_TOKEN, explain_token, local_token};

#[derive(clap::Args)]
pub struct AuthorizedGateways {
    #[command(flatten)]
    gateways: Gateways,
    /// A file that holds the admin token; for the default gateway, /etc/evenkeel/admin.token if it can be read
    #[arg(long, value_name = "FILE", env = "EVENKEEL_TOKEN_FILE", global = true)]
    token_file: Option<PathBuf>,
}

impl AuthorizedGateways {
    pub fn are_several(&self) -> bool {
        self.gateways.urls.len() > 1
    }

    /// Sends the same request to all the gateways, as [`run_on_each`](Self::run_on_each) does.
    pub async fn ask_each<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<&Value>,
        print: impl Fn(&HttpUrl, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let ask = async |gateway: &HttpUrl, token: Option<&Token>| {
            AdminRequest { method: method.clone(), path, body, token }.send(gateway).await
        };
        self.run_on_each(ask, print).await
    }

    /// Runs `ask` on all the gateways at once, each with its token, and gives each answer to `print`. Every gateway
    /// is tried, whatever happens at the others, and their failures are told even if nobody reads the output.
    pub async fn run_on_each<T>(
        &self,
        ask: impl AsyncFn(&HttpUrl, Option<&Token>) -> anyhow::Result<T>,
        print: impl Fn(&HttpUrl, T) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let token = self.token_file.as_deref().map(Token::read).transpose()?;
        let gateways = self.gateways.connect()?;
        let ask = async |gateway| {
            let local = local_token(gateway, PACKAGED_TOKEN.as_ref());
            ask(gateway, token.as_ref().or(local.as_ref())).await
        };
        let (mut failures, mut printed) = (Vec::new(), Ok(()));
        for (gateway, answer) in gateways.iter().zip(join_all(gateways.iter().map(ask)).await) {
            match answer {
                Ok(answer) => printed = printed.and_then(|()| print(gateway, answer)),
                Err(error) => failures.push(format!("{gateway}: {:#}", explain_token(error))),
            }
        }
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        printed
    }
}
