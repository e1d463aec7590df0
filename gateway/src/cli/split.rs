use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, ensure};
use evenkeel_config::{HttpUrl, Token};
use http::Method;
use serde_json::{Value, json};

use super::admin_client::AdminRequest;
use super::authorized::AuthorizedGateways;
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
    gateways: AuthorizedGateways,
}

fn pool_and_share(text: &str) -> Result<(String, u32), String> {
    let parsed =
        text.rsplit_once('=').and_then(|(pool, share)| Some((pool.into(), share.parse().ok()?)));
    parsed.ok_or_else(|| "expected a pool and a whole number, as in canary=25".into())
}

impl Split {
    pub async fn execute(self) -> anyhow::Result<()> {
        let mut shares = BTreeMap::new();
        for (pool, share) in &self.shares {
            ensure!(shares.insert(pool, share).is_none(), "pool {pool} is given twice");
        }
        let patch = (!shares.is_empty()).then(|| json!({"split": shares}));
        let send = async |gateway: &HttpUrl, token: Option<&Token>| {
            self.send(gateway, patch.as_ref(), token).await
        };
        let print = |gateway: &HttpUrl, route: RouteView| {
            if let Some(warning) = &route.warning {
                eprintln!("warning: {gateway}: {warning}");
            }
            let mut out = Vec::new();
            if self.gateways.are_several() {
                writeln!(out, "gateway {gateway}")?;
            }
            table::write_split(&mut out, &route)?;
            Ok(std::io::stdout().write_all(&out)?)
        };
        self.gateways.run_on_each(send, print).await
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
        let route: RouteView = AdminRequest { method, path, body, token }.send(gateway).await?;
        route
            .split
            .as_ref()
            .with_context(|| format!("route {} has no `split` to show", self.route))?;
        Ok(route)
    }
}
