use std::io::Write;

use evenkeel_config::HttpUrl;
use http::Method;
use serde::Serialize;
use serde_json::Value;

use super::authorized::AuthorizedGateways;
use crate::admin::config::ConfigView;

/// Show the configuration that running gateways have in force
///
/// Prints a JSON object for each gateway, with `gateway`, `hash`, `loaded_at`, `last_error` and `config`.
/// Included files are merged in, and secrets are hidden. It needs the admin token, if there is one.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # The routes that the gateway on this machine serves
  evenkeel config | jq .config.routes
  # Find the gateway that has missed a roll-out
  evenkeel config --hash --admin 10.0.0.1:9901 --admin 10.0.0.2:9901")]
pub struct Config {
    /// Print one line for each gateway: its hash, when that was loaded, and any refused reload
    #[arg(long)]
    hash: bool,
    #[command(flatten)]
    gateways: AuthorizedGateways,
}

#[derive(Serialize)]
struct Printed {
    gateway: String,
    #[serde(flatten)]
    view: ConfigView<Value>,
}

impl Config {
    pub async fn execute(self) -> anyhow::Result<()> {
        let print = |gateway: &HttpUrl, view: ConfigView<Value>| {
            let text = if self.hash {
                let refusal =
                    view.last_error.map(|why| format!("; a later reload was refused: {why}"));
                format!(
                    "{gateway}: {}, loaded at {}{}",
                    view.hash,
                    view.loaded_at,
                    refusal.unwrap_or_default()
                )
            } else {
                serde_json::to_string_pretty(&Printed { gateway: gateway.to_string(), view })?
            };
            Ok(writeln!(std::io::stdout(), "{text}")?)
        };
        self.gateways.ask_each(Method::GET, &["config"], None, print).await
    }
}
