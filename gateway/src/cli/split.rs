use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use evenkeel_config::{HttpUrl, Token};
use futures::future::join_all;
use http::Method;
use serde_json::{Value, json};

use super::admin_client::{AdminRequest, Gateways, PACKAGED_TOKEN, explain_token, local_token};
use super::table;
use crate::admin::route_views::RouteView;

/// Move a route's split on running gateways, or show it
///
/// The shares are in force when the command returns. They outlive reloads and upgrades, and restarts too
/// with `server.state_file`, until the file's own shares for the route change. Setting or resetting them
/// also ends a rollback.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  # Give the canary a quarter, on two gateways
  evenkeel split shop stable=75 canary=25 --admin 10.0.0.1:9901,10.0.0.2:9901
  # Compare the pools
  evenkeel split shop
  # Go back to the file's shares
  evenkeel split shop --reset")]
pub struct Split {
    /// The route's `name`
    route: String,
    /// Each pool's share. Pools may be left out, and get 0, if the shares add up to 100
    #[arg(value_name = "POOL=SHARE", value_parser = pool_and_share)]
    shares: Vec<(String, u32)>,
    /// Drop the override, and end a rollback
    #[arg(long, conflicts_with = "shares")]
    reset: bool,
    #[command(flatten)]
    gateways: Gateways,
    /// A file that holds the admin token; for the default gateway, /etc/evenkeel/admin.token if it can be read
    #[arg(long, value_name = "FILE", env = "EVENKEEL_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

fn pool_and_share(text: &str) -> Result<(String, u32), String> {
    let parsed =
        text.rsplit_once('=').and_then(|(pool, share)| Some((pool.into(), share.parse().ok()?)));
    parsed.ok_or_else(|| "expected a pool and a whole number, as in canary=25".into())
}

impl Split {
    /// Every gateway is tried, whatever happens at the others.
    pub async fn execute(self) -> anyhow::Result<()> {
        let token = self.token_file.as_deref().map(Token::read).transpose()?;
        let mut shares = BTreeMap::new();
        for (pool, share) in &self.shares {
            ensure!(shares.insert(pool, share).is_none(), "pool {pool} is given twice");
        }
        let patch = (!shares.is_empty()).then(|| json!({"split": shares}));
        let gateways = self.gateways.connect()?;
        let send = async |url| {
            let local = local_token(url, PACKAGED_TOKEN.as_ref());
            self.send(url, patch.as_ref(), token.as_ref().or(local.as_ref())).await
        };
        let results = join_all(gateways.iter().map(send)).await;
        let (mut out, mut failures) = (Vec::new(), Vec::new());
        for (gateway, result) in gateways.iter().zip(results) {
            match result {
                Ok(route) => {
                    if let Some(warning) = &route.warning {
                        eprintln!("warning: {gateway}: {warning}");
                    }
                    if gateways.len() > 1 {
                        writeln!(out, "gateway {gateway}")?;
                    }
                    table::write_split(&mut out, &route)?;
                }
                Err(error) => failures.push(format!("{gateway}: {error:#}")),
            }
        }
        let written = std::io::stdout().write_all(&out);
        ensure!(failures.is_empty(), "{}", failures.join("\n"));
        Ok(written?)
    }

    async fn send(
        &self,
        gateway: &HttpUrl,
        body: Option<&Value>,
        token: Option<&Token>,
    ) -> anyhow::Result<RouteView> {
        let override_path = ["routes", &self.route, "override"];
        let (method, path) = match body {
            Some(_) => (Method::PATCH, &override_path[..2]),
            None if self.reset => (Method::DELETE, &override_path[..]),
            None => (Method::GET, &override_path[..2]),
        };
        let route: RouteView = AdminRequest { method, path, body, token }
            .send(gateway)
            .await
            .map_err(explain_token)?;
        route
            .split
            .as_ref()
            .with_context(|| format!("route {} has no `split` to show", self.route))?;
        Ok(route)
    }
}
