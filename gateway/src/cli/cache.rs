//! `evenkeel cache`.

use std::io::Write;

use anyhow::ensure;
use evenkeel_config::HttpUrl;
use http::Method;
use percent_encoding::{CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

use super::authorized::AuthorizedGateways;
use crate::admin::PurgeView;

/// Remove stored responses from the caches of running gateways
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Everything under /products on one host
  evenkeel cache purge https://shop.example.com/products
  # Everything on every host, at two gateways
  evenkeel cache purge / --admin 10.0.0.1:9901 --admin 10.0.0.2:9901")]
pub struct Cache {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    gateways: AuthorizedGateways,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Remove the responses whose URLs start with this one
    #[command(after_help = "Example:\n  evenkeel cache purge https://shop.example.com/products")]
    Purge {
        /// Its scheme and port do not matter; a path alone stands for every host
        #[arg(value_name = "URL", value_parser = purge_body)]
        body: Value,
    },
}

/// What the admin API is sent for a URL.
fn purge_body(url: &str) -> anyhow::Result<Value> {
    let url = url.split('#').next().unwrap_or_default();
    let after_scheme = url.split_once("://").filter(|(scheme, _)| !scheme.contains('/'));
    let rest = after_scheme.map_or(url, |(_, rest)| rest);
    let (host, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    ensure!(
        !host.is_empty() || url.starts_with('/'),
        "expected a URL such as https://example.com/products, or a path"
    );
    let root = if target.starts_with('/') { "" } else { "/" };
    // Clients send other letters percent-encoded, and a query is stored as it was sent.
    let target = utf8_percent_encode(target, CONTROLS);
    let host = Some(host).filter(|host| !host.is_empty());
    Ok(json!({"host": host, "prefix": format!("{root}{target}")}))
}

impl Cache {
    pub async fn execute(self) -> anyhow::Result<()> {
        let Action::Purge { body } = &self.action;
        let print = |gateway: &HttpUrl, PurgeView { purged }| {
            let noun = if purged == 1 { "response" } else { "responses" };
            Ok(writeln!(std::io::stdout(), "{gateway}: purged {purged} {noun}")?)
        };
        self.gateways.ask_each(Method::POST, &["cache", "purge"], Some(body), print).await
    }
}
